#include "compiler/formats/Targets.h"
#include "tools/schedc/Cli.h"

#include "llvm/ADT/StringExtras.h"

namespace schedc {
namespace {

struct CompileFlags {
  std::string target;
  std::optional<std::string> torchVersion;
};

llvm::Error runCompile(const Request &request, const CompileFlags &flags, Report &report) {
  llvm::Expected<Target> target = targetFor(flags.target, request.outputPath, flags.torchVersion);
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
  const auto flags = std::make_shared<CompileFlags>();
  CLI::App &compile =
      cli.addWithSource("compile", "Lower a schedule to a proved program, or export it to PyTorch",
                        "zbv -p 4 -m 8 --to torch-csv -o zbv.csv",
                        [&cli, flags] { return runCompile(cli.request, *flags, cli.report); });
  cli.addOutput(compile, "The file to write (default: standard output)");
  compile
      .add_option("--to", flags->target,
                  "What to write (default: program, or torch-csv into a .csv file)")
      ->type_name(llvm::join(targetNames(), "|"));
  compile
      .add_option("--torch-version", flags->torchVersion,
                  "The PyTorch that will load a torch-comms-csv (default: 2.11 to 2.14)")
      ->type_name("X.Y");
}

} // namespace schedc
