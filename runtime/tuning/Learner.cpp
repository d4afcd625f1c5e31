#include "runtime/tuning/Learner.h"

#include "runtime/Profile.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

std::vector<Observation> observationsOf(const StepPlan &plan, int rank,
                                        const std::map<int, std::string> &unsplit) {
  std::vector<Observation> observations;
  std::map<std::pair<int, int>, double> held; // By stage and microbatch.
  for (const auto &[index, instruction] : llvm::enumerate(plan.program->ranks[rank].instructions)) {
    const Action action = instruction.action();
    const Measurement &measured = plan.measurements[index];
    if (instruction.op != Op::Compute || !computes(action.pass))
      continue;
    // What a stage of the same rank has handed over may outlive that stage's own share.
    double &level = held[{action.stage, action.microbatch}];
    level = std::max(0.0, level + static_cast<double>(measured.growth + measured.handedBytes));
    if (measured.isProbe)
      continue;
    const bool isRecomputed = plan.program.schedule().has(action.as(Pass::Recompute));
    observations.push_back({.action = action,
                            .size = plan.facts[action.microbatch].size,
                            .seconds = measured.end - measured.start,
                            .value = valueMadeBy(action, isRecomputed),
                            .held = level,
                            .message = static_cast<double>(measured.messageBytes),
                            .splitsBackward = !unsplit.contains(action.stage)});
  }
  return observations;
}

void Learner::addStep(llvm::ArrayRef<Observation> observations, const Costs &profile) {
  for (const Observation &seen : observations) {
    StageModel &stage = learnt.stages[seen.action.stage];
    Times &own = times[seen.action.stage][static_cast<size_t>(seen.action.pass)];
    (isFirstStep ? own.cold : own.warm).push_back({seen.size, seen.seconds});
    stage.splitsBackward = stage.splitsBackward && seen.splitsBackward;
    if (seen.action.pass == Pass::Forward)
      stage.message.add({seen.size, seen.message});
    if (seen.value == Value::Activation)
      stage.activation.add({seen.size, seen.held});
    else if (seen.value == Value::Retained)
      stage.retained.add({seen.size, seen.held});
    else if (seen.value == Value::Checkpoint)
      stage.checkpoint.add({seen.size, seen.held});
  }
  for (auto &&[stage, ofStage, costs] : llvm::zip_equal(learnt.stages, times, profile.stages)) {
    stage.staticMemory = costs.staticMemory;
    for (auto &&[curve, own] : llvm::zip_equal(stage.seconds, ofStage))
      curve = TimeCurve::fittedTo(own.warm.empty() ? own.cold : own.warm);
  }
  if (!isFirstStep)
    latencies.push_back(profile.latency);
  learnt.latency = median(latencies);
  if (profile.hostBandwidth != Costs::unlimited)
    learnt.hostBandwidth = profile.hostBandwidth;
  isFirstStep = false;
}

} // namespace schedc
