#include "planner/pricing/StageLoads.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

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
    loads.push_back(workload.layersLoad(std::exchange(first, first + halves), halves));
  for (Load &load : loads)
    load.add(workload.handover);
  loads.front().add(workload.embedding);
  loads[split.predictionStage.value_or(split.stages() - 1)].add(workload.prediction);
  loads.back().add(headLoad(workload, shape));
  if (workload.runsOneAhead)
    for (Load &load : loads)
      load.workspace += load.activation;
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
  costs.hostBandwidth = workload.hostBandwidth;
  Load whole;
  for (const Load &rank : ranks)
    whole.add(rank);
  costs.overlap = 1 - whole.overlappable / (whole.forward + whole.backward);
  for (const auto &[stage, load, rank] : llvm::zip(costs.stages, stages, shape.rankOfStage))
    stage = {.forward = load.forward,
             .backwardInput = load.input,
             .backwardWeight = load.weight,
             .backward = load.backward,
             .message = workload.message,
             .activation = allocatedPerByte * load.activation,
             .retained = allocatedPerByte * load.retained,
             .staticMemory =
                 allocatedPerByte * (load.state + std::exchange(ranks[rank].workspace, 0)),
             .checkpoint = allocatedPerByte * std::min(workload.checkpoint, load.activation),
             .gathered = allocatedPerByte * load.unsharded,
             .gather = load.unshard};
  return costs;
}

} // namespace schedc::planner
