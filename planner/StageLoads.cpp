#include "planner/StageLoads.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

Load layersLoad(const Workload &workload, int first, int halves) {
  const bool startsWithMlp = first % 2 == 1 && halves > 0;
  const int mlps = (halves + (startsWithMlp ? 1 : 0)) / 2;
  Load load;
  load.add(workload.attention, halves - mlps);
  load.add(workload.mlp, mlps);
  load.activation += startsWithMlp ? workload.cutActivation : 0;
  return load;
}

Load headLoad(const Workload &workload, const Shape &shape) {
  Load load = workload.head;
  if (!workload.isTied || shape.rankOfStage.front() != shape.rankOfStage.back())
    load.add(workload.headTable);
  return load;
}

std::vector<Load> stageLoads(const Workload &workload, const Split &split, const Shape &shape) {
  std::vector<Load> loads;
  loads.reserve(split.stages());
  int first = 0;
  for (const int halves : split.halves)
    loads.push_back(layersLoad(workload, std::exchange(first, first + halves), halves));
  for (Load &load : loads)
    load.add(workload.handover);
  loads.front().add(workload.embedding);
  loads.back().add(headLoad(workload, shape));
  return loads;
}

std::vector<Load> rankLoads(llvm::ArrayRef<Load> stages, const Shape &shape) {
  std::vector<Load> loads(shape.ranks);
  for (const auto &[load, rank] : llvm::zip(stages, shape.rankOfStage))
    loads[rank].add(load);
  return loads;
}

Costs costsOf(const Workload &workload, llvm::ArrayRef<Load> stages, const Shape &shape) {
  std::vector<Load> ranks = rankLoads(stages, shape);
  Costs costs(shape.stages());
  costs.latency = workload.latency;
  costs.bandwidth = workload.bandwidth;
  for (const auto &[stage, load, rank] : llvm::zip(costs.stages, stages, shape.rankOfStage))
    stage = {.forward = load.forward,
             .backwardInput = load.input,
             .backwardWeight = load.weight,
             .backward = load.backward,
             .message = workload.message,
             .activation = load.activation,
             .retained = load.retained,
             .staticMemory = load.state + std::exchange(ranks[rank].workspace, 0)};
  return costs;
}

} // namespace schedc::planner
