#include "compiler/formats/CostsJson.h"
#include "tools/schedc/Commands.h"

namespace schedc {

llvm::Expected<Job> loadJob(const Request &request, Report &report, BadTransfers badTransfers) {
  llvm::Expected<Source> source =
      loadSource(request.sources.front(), request.shape, report.warnings, badTransfers);
  if (!source)
    return source.takeError();
  reportShape(source->shape(), report);
  llvm::Expected<Costs> costs = loadCosts(request.costsPath, source->shape());
  if (!costs)
    return costs.takeError();
  return Job{std::move(*source), std::move(*costs)};
}

void reportShape(const Shape &shape, Report &report) {
  report.fields["ranks"] = shape.ranks;
  report.fields["stages"] = shape.stages();
  report.fields["microbatches"] = shape.microbatches;
}

} // namespace schedc
