#include "compiler/formats/CostsJson.h"
#include "dsl/Load.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "simulator/Simulate.h"

namespace schedc {

CompiledSchedule::CompiledSchedule(const std::string &source, const ScheduleOptions &options) {
  Warnings aboutPyTorch;
  Source loaded = orThrow(loadSource(
      source, {options.ranks, options.microbatches, options.chunks, options.params}, aboutPyTorch));
  Costs costs = orThrow(loadCosts(options.costs, loaded.shape().stages()));
  const double memoryLimit = options.memoryLimit.value_or(Costs::unlimited);
  if (options.memoryLimit) // To refuse before any rank has connected.
    orThrow(orThrow(memoryModelOf(loaded, costs)).checkWithin(memoryLimit));
  state = std::make_shared<const Impl>(Impl{std::move(loaded), std::move(costs), memoryLimit});
}

int CompiledSchedule::ranks() const { return state->source.shape().ranks; }
int CompiledSchedule::stages() const { return state->source.shape().stages(); }
int CompiledSchedule::microbatches() const { return state->source.shape().microbatches; }
bool CompiledSchedule::isInference() const { return state->source.schedule().isInference(); }

int CompiledSchedule::rankOf(int stage) const {
  if (stage < 0 || stage >= stages())
    throwUsage("there is no stage {0} in a schedule of {1}", stage, counted(stages(), "stage"));
  return state->source.shape().rankOfStage[stage];
}

std::vector<int> CompiledSchedule::stagesOf(int rank) const {
  if (rank < 0 || rank >= ranks())
    throwUsage("there is no rank {0} in a schedule of {1}", rank, counted(ranks(), "rank"));
  return state->source.shape().stagesByRank()[rank];
}

} // namespace schedc
