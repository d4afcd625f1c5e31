#include "planner/pricing/StageLoads.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

namespace {

/// A cell pairs two stages of a rank, and the longer one hides only as much traffic as the shorter
/// one lasts. Costs have one factor for all cells, so this is their mean.
double overlapOf(llvm::ArrayRef<Load> stages, llvm::ArrayRef<Load> ranks, const Shape &shape) {
  const double others = 1.0 * shape.stages() / shape.ranks - 1;
  double saved = 0;
  double all = 0;
  for (const auto &[stage, rank] : llvm::zip(stages, shape.rankOfStage)) {
    const double partner = others > 0 ? (ranks[rank].time() - stage.time()) / others : stage.time();
    if (stage.overlappable > 0)
      saved += stage.overlappable * std::min(1.0, partner / stage.time());
    all += stage.time();
  }
  return saved > 0 ? 1 - saved / all : 1;
}

} // namespace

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
  costs.timeUnit = units::seconds;
  costs.memoryUnit = units::bytes;
  costs.latency = workload.latency;
  costs.bandwidth = workload.bandwidth;
  costs.hostBandwidth = workload.hostBandwidth;
  costs.overlap = overlapOf(stages, ranks, shape);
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
