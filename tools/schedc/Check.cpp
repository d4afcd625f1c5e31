#include "tools/schedc/Commands.h"

namespace schedc {

llvm::Error runCheck(const Request &request, Report &report) {
  llvm::Expected<Job> job = loadJob(request, report);
  if (!job)
    return job.takeError();
  llvm::Expected<MemoryModel> memory = memoryModelOf(job->source, job->costs);
  if (!memory)
    return memory.takeError();
  const std::vector<double> peaks = memory->peaks();
  report.fields["peak_memory"] = peaks;
  if (llvm::Error error = memory->checkWithin(request.memoryLimit))
    return error;

  const auto highest = std::ranges::max_element(peaks);
  report.words() << text("ok: {0}; no deadlock; peak memory {1} on rank {2}",
                         job->source.shape().str(), number(*highest), highest - peaks.begin())
                 << (request.memoryLimit == Costs::unlimited
                         ? ""
                         : ", within " + number(request.memoryLimit))
                 << '\n';
  return llvm::Error::success();
}

} // namespace schedc
