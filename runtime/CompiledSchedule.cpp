#include "compiler/formats/CostsJson.h"
#include "compiler/formats/Files.h"
#include "dsl/Load.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "simulator/Simulate.h"

namespace schedc {
namespace {

Source verifiedSource(const SourcePtr &file, const dsl::Arguments &arguments) {
  Warnings aboutPyTorch;
  return orThrow(readSource(file, arguments, aboutPyTorch));
}

CompiledSchedule withinLimit(CompiledSchedule::Impl impl) {
  if (impl.memoryLimit != Costs::unlimited) // To refuse before any rank has connected.
    orThrow(orThrow(memoryModelOf(impl.source, impl.costs)).checkWithin(impl.memoryLimit));
  return CompiledSchedule(std::make_shared<const CompiledSchedule::Impl>(std::move(impl)));
}

} // namespace

CompiledSchedule compileSchedule(const SourcePtr &file, const dsl::Arguments &arguments,
                                 const SourcePtr &costs, double memoryLimit) {
  Source source = verifiedSource(file, arguments);
  const int stages = source.shape().stages();
  return withinLimit({std::move(source), costs ? orThrow(readCosts(costs, stages)) : Costs(stages),
                      memoryLimit, /*areCostsAssumed=*/!costs, file, arguments});
}

CompiledSchedule withMicrobatches(const CompiledSchedule &schedule, int64_t microbatches) {
  CompiledSchedule::Impl impl = schedule.impl();
  impl.arguments.microbatches = microbatches;
  impl.source = verifiedSource(impl.file, impl.arguments);
  if (impl.source.shape().rankOfStage != schedule.impl().source.shape().rankOfStage)
    throwUsage("the schedule places its stages differently for {0}",
               counted(microbatches, "microbatch"));
  return withinLimit(std::move(impl));
}

CompiledSchedule::CompiledSchedule(const std::string &source, const ScheduleOptions &options) {
  const SourcePtr file = orThrow(openSource(source));
  *this =
      compileSchedule(file, {options.ranks, options.microbatches, options.chunks, options.params},
                      options.costs.empty() ? nullptr : orThrow(readTextFile(options.costs)),
                      options.memoryLimit.value_or(Costs::unlimited));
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
