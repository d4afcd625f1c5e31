#include "compiler/formats/Targets.h"
#include "tools/schedc/Cli.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

llvm::Error runCompile(const Request &request, llvm::StringRef targetName, Report &report) {
  llvm::Expected<Target> target = targetFor(targetName, request.outputPath);
  if (!target)
    return target.takeError();
  llvm::Expected<Job> job = loadJob(request, report, target->badTransfers);
  if (!job)
    return job.takeError();
  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) {
    return target->write(job->source, job->costs, out);
  });
}

} // namespace

void addCompileCommand(Cli &cli) {
  const auto target = std::make_shared<std::string>();
  CLI::App &compile =
      cli.addWithSource("compile", "Lower a schedule to a proved program, or export it to PyTorch",
                        "zbv -p 4 -m 8 --to torch-csv -o zbv.csv",
                        [&cli, target] { return runCompile(cli.request, *target, cli.report); });
  cli.addOutput(compile, "The file to write (default: standard output)");
  compile
      .add_option("--to", *target,
                  "What to write (default: program, or torch-csv into a .csv file)")
      ->type_name(llvm::join(targetNames(), "|"));
}

} // namespace schedc
