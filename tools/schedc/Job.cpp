#include "compiler/formats/CostsJson.h"
#include "tools/schedc/Commands.h"

namespace schedc {

llvm::Expected<SourcePtr> openCosts(const Request &request) {
  return request.costsPath.empty() ? SourcePtr() : readTextFile(request.costsPath);
}

llvm::Error applyMemoryUnit(const Request &request, Costs &costs) {
  costs.memoryUnit = costs.memoryUnit.printedIn(request.view.memoryUnit);
  if (!request.limitHasUnit || costs.memoryUnit.countsBase())
    return llvm::Error::success();
  if (costs.memoryUnit.isKnown())
    return refuse({Code::Usage, text("--memory-unit says that the costs are in {0}, so give "
                                     "--memory-limit as a plain number of those",
                                     costs.memoryUnit.name)});
  costs.memoryUnit = units::bytes;
  return llvm::Error::success();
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
  if (llvm::Error error = applyMemoryUnit(request, *costs))
    return error;
  return Job{std::move(*source), std::move(*costs), std::move(*file)};
}

void reportShape(const Shape &shape, Report &report) {
  report.fields["ranks"] = shape.ranks;
  report.fields["stages"] = shape.stages();
  report.fields["microbatches"] = shape.microbatches;
}

} // namespace schedc
