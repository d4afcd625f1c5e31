#include "compiler/formats/ProgramJson.h"
#include "compiler/formats/WriteTorchCsv.h"
#include "compiler/lowering/Lower.h"
#include "tools/schedc/Commands.h"

#include "llvm/Support/Path.h"

namespace schedc {

llvm::Error runCompile(const Request &request, llvm::StringRef target, Report &report) {
  if (target.empty())
    target = llvm::sys::path::extension(request.outputPath).equals_insensitive(".csv") ? "torch-csv"
                                                                                       : "program";
  const bool toProgram = target == "program";
  llvm::Expected<Job> job =
      loadJob(request, report, toProgram ? BadTransfers::Refuse : BadTransfers::Discard);
  if (!job)
    return job.takeError();

  return report.deliver(request.outputPath, [&](llvm::raw_ostream &out) -> llvm::Error {
    if (target == "torch-csv")
      return writeTorchCsv(job->source.schedule(), out);
    if (target == "torch-comms-csv")
      return writeTorchCommsCsv(job->source, job->costs, out);
    llvm::Expected<ProvedProgram> program = lower(job->source, job->costs);
    if (program)
      writeProgram(**program, out);
    return program.takeError();
  });
}

} // namespace schedc
