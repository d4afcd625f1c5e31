#include "planner/recut/SplitModel.h"

#include "planner/Estimate.h"

namespace schedc::planner {
namespace {

Shape shapeOf(const SplitModel &model) {
  return {std::ranges::max(model.rankOfStage) + 1, 1, model.rankOfStage};
}

} // namespace

Costs SplitModel::costs() const {
  const Shape shape = shapeOf(*this);
  return costsOf(workload, stageLoads(workload, split, shape), shape);
}

double SplitModel::stepSeconds(const Figures &figures) const {
  const Shape shape = shapeOf(*this);
  std::vector<double> ends;
  ends.reserve(figures.ranks.size());
  for (const RankFigures &rank : figures.ranks)
    ends.push_back(rank.active.end);
  return planner::stepSeconds(workload, rankLoads(stageLoads(workload, split, shape), shape), ends);
}

} // namespace schedc::planner
