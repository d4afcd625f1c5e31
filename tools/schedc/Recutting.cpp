#include "tools/schedc/Recutting.h"

#include "compiler/formats/CostsJson.h"

namespace schedc {

llvm::Expected<planner::Recutter> readRecutter(const SourcePtr &costs, int ranks, int microbatches,
                                               double memoryLimit) {
  llvm::Expected<Costs> given =
      costs ? readCosts(costs, ranks, ListLength::Any, microbatches) : Costs(ranks);
  if (!given)
    return given.takeError();
  return planner::Recutter::read(costs, std::move(*given), memoryLimit);
}

llvm::json::Array layersOf(const planner::Split &split) {
  llvm::json::Array layers;
  for (const int halves : split.halves)
    layers.push_back(halves / 2.0);
  return layers;
}

} // namespace schedc
