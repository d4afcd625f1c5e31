#include "compiler/formats/CostsJson.h"
#include "tools/schedc/Commands.h"

namespace schedc {

llvm::Expected<SourcePtr> openCosts(const Request &request) {
  return request.costsPath.empty() ? SourcePtr() : readTextFile(request.costsPath);
}

llvm::Expected<Job> loadJob(const Request &request, Report &report, BadTransfers badTransfers) {
  llvm::Expected<Source> source =
      loadSource(request.sources.front(), request.shape, report.warnings, badTransfers);
  if (!source)
    return source.takeError();
  reportShape(source->shape(), report);
  llvm::Expected<SourcePtr> file = openCosts(request);
  if (!file)
    return file.takeError();
  llvm::Expected<Costs> costs =
      *file ? readCosts(*file, source->shape()) : Costs(source->shape().stages());
  if (!costs)
    return costs.takeError();
  return Job{std::move(*source), std::move(*costs), std::move(*file)};
}

void reportShape(const Shape &shape, Report &report) {
  report.fields["ranks"] = shape.ranks;
  report.fields["stages"] = shape.stages();
  report.fields["microbatches"] = shape.microbatches;
}

} // namespace schedc
