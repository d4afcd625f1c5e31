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

const Shape &shapeWith(int stage, const CompiledSchedule &schedule) {
  if (stage < 0 || stage >= schedule.stages())
    throwUsage("there is no stage {0} in a schedule of {1}", stage,
               counted(schedule.stages(), "stage"));
  return schedule.impl().source.shape();
}

} // namespace

CompiledSchedule compileSchedule(const SourcePtr &file, const dsl::Arguments &arguments,
                                 const SourcePtr &costs, double memoryLimit) {
  Source source = verifiedSource(file, arguments);
  Costs resolved =
      costs ? orThrow(readCosts(costs, source.shape())) : Costs(source.shape().stages());
  return withinLimit({std::move(source), std::move(resolved), memoryLimit,
                      /*areCostsAssumed=*/!costs, file, arguments});
}

CompiledSchedule withMicrobatches(const CompiledSchedule &schedule, int64_t microbatches) {
  CompiledSchedule::Impl impl = schedule.impl();
  impl.arguments.microbatches = microbatches;
  impl.source = verifiedSource(impl.file, impl.arguments);
  const Shape &before = schedule.impl().source.shape();
  const Shape &after = impl.source.shape();
  if (after.stagesByRank() != before.stagesByRank() || after.graph != before.graph ||
      after.slices != before.slices)
    throwUsage("the schedule places its stages differently for {0}",
               counted(microbatches, "microbatch"));
  if (!impl.costs.fits(after.microbatches))
    throwUsage("the costs scale {0}, so they cannot serve {1}",
               counted(before.microbatches, "microbatch"), microbatches);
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

int CompiledSchedule::slices() const { return state->source.shape().slices; }
int CompiledSchedule::rankOf(int stage) const { return shapeWith(stage, *this).rankOfStage[stage]; }
bool CompiledSchedule::hasLoss(int stage) const { return shapeWith(stage, *this).hasLoss(stage); }

std::vector<int> CompiledSchedule::ranksOf(int stage) const {
  std::vector<int> holders;
  for (const Copy &copy : shapeWith(stage, *this).copiesOf(stage))
    holders.push_back(copy.rank);
  std::ranges::sort(holders);
  return holders;
}

std::vector<int> CompiledSchedule::stagesBefore(int stage) const {
  return shapeWith(stage, *this).stagesBefore(stage);
}

std::vector<int> CompiledSchedule::stagesOf(int rank) const {
  if (rank < 0 || rank >= ranks())
    throwUsage("there is no rank {0} in a schedule of {1}", rank, counted(ranks(), "rank"));
  return state->source.shape().stagesByRank()[rank];
}

} // namespace schedc
