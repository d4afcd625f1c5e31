#include "runtime/tuning/StepTuner.h"

#include "compiler/formats/ProgramJson.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/control/Notices.h"
#include "runtime/tuning/Decision.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

StepTuning resolved(StepTuning options, const SoundSchedule &schedule, c10::Device device) {
  if (schedule.isInference())
    throwUsage("this schedule has no backward, and only training steps are tuned");
  if (options.learningSteps < 1 && options.costModel.empty())
    throwUsage("tuned steps need a cost model, or at least 1 step to learn from, not {0}",
               options.learningSteps);
  if (!(options.hostMemoryLimit.value_or(0) >= 0))
    throwUsage("the limit on the host's memory cannot be {0}", options.hostMemoryLimit.value_or(0));
  if (!options.costModel.empty())
    options.learningSteps = 0;
  options.mayRecompute = options.mayRecompute || schedule.uses(Pass::Recompute);
  options.mayOffload = (options.mayOffload || schedule.uses(Pass::Offload)) && !device.is_cpu();
  return options;
}

} // namespace

MicrobatchSize sizeOfInputs(const Tensors &inputs) {
  if (inputs.empty() || !inputs.front().defined() || inputs.front().numel() == 0)
    return {};
  const at::Tensor &first = inputs.front();
  const int64_t rows = first.dim() > 1 ? first.size(0) : 1;
  return {rows, first.numel() / rows};
}

void replaceSizes(std::vector<MicrobatchFacts> &facts, llvm::ArrayRef<MicrobatchSize> sizes) {
  if (!sizes.empty() && sizes.size() != facts.size())
    throwUsage("the step has {0}, but {1}", counted(std::ssize(facts), "microbatch"),
               counted(std::ssize(sizes), "size"));
  for (const auto &[microbatch, size] : llvm::enumerate(sizes)) {
    if (size.rows < 1 || size.length < 1)
      throwUsage("microbatch {0} cannot have {1} of length {2}: both must be at least 1",
                 microbatch, counted(size.rows, "row"), size.length);
    facts[microbatch].size = size;
  }
}

StepTuner::StepTuner(Mesh::Impl &mesh, const CompiledSchedule &schedule,
                     const std::map<int, Stage> &stages, StepTuning tuning,
                     const RuntimeLowering &lowering)
    : mesh(mesh), stages(stages), given(schedule.impl().costs), lowering(lowering),
      options(resolved(std::move(tuning), schedule.impl().source.schedule(), mesh.device)),
      coupling(mesh, std::exchange(options.coupled, {})),
      isDeclaredWhole(schedule.stages(), options.wholeBackward), recorder(mesh),
      learner(schedule.stages()) {
  if (!options.costModel.empty())
    model = orThrow(readCostModel(options.costModel, schedule.stages()));
  for (const auto &[number, stage] : stages) // One that takes data has no I to do W's work in.
    if (!stage.splitsBackward && !schedule.stagesBefore(number).empty())
      isDeclaredWhole[number] = true;
  isDeclaredWhole = mesh.anyOf(mesh.pipeline, isDeclaredWhole, "comparing stages");
}

std::string StepTuner::terms() const {
  return text(" and tuned after {0} to learn", counted(options.learningSteps, "step"));
}

llvm::Expected<ProgramPointer> StepTuner::programFor(const ProvedProgram &usual,
                                                     llvm::ArrayRef<MicrobatchFacts> facts) {
  constexpr const char *what = "tuning a step";
  std::vector<MicrobatchSize> sizes;
  for (const MicrobatchFacts &fact : facts)
    sizes.push_back(fact.size);
  const std::string gathered = coupling.gatherFromPipelines(noticeOf(sizes), what);

  llvm::Expected<StepProgram> step = coupling.isLeader()
                                         ? search(usual, gathered)
                                         : follow(usual->shape, coupling.broadcast("", what));
  if (!step) {
    Diagnostic refusal = diagnosticOf(step.takeError());
    if (coupling.isLeader())
      coupling.broadcast(noticeOfRefusal(refusal), what);
    return refuse(std::move(refusal));
  }
  if (coupling.isLeader())
    coupling.broadcast(noticeOfDecision(*step), what);

  // Only a wait for the device shows that it has done with a program, so that is made rare.
  constexpr size_t mostKept = 32;
  if (recent.size() == mostKept) {
    mesh.drain();
    recent.clear();
  }
  recent.push_back(std::make_shared<const StepProgram>(std::move(*step)));
  return ProgramPointer(recent.back(), &recent.back()->program);
}

llvm::Expected<StepProgram> StepTuner::search(const ProvedProgram &usual,
                                              const std::string &gathered) const {
  const StepSearch search{usual, given, lowering, options};
  if (!hasModel())
    return search.first(isDeclaredWhole);
  const std::vector<MicrobatchSize> all = valuesIn<MicrobatchSize>(gathered);
  std::vector<std::vector<MicrobatchSize>> sizes;
  const int count = usual->shape.microbatches;
  for (llvm::ArrayRef<MicrobatchSize> rest = all; !rest.empty(); rest = rest.drop_front(count))
    sizes.push_back(rest.take_front(count).vec());
  return search.best(model, sizes, wholeStages());
}

llvm::Expected<StepProgram> StepTuner::follow(const Shape &shape,
                                              const std::string &decision) const {
  RuntimeLowering how = lowering;
  if (!hasModel()) // The costs of the first step are not in bytes.
    how.memoryLimit = Costs::unlimited;
  return readDecision(decision, shape, how);
}

std::vector<bool> StepTuner::wholeStages() const {
  // So that both forms of the backward are timed, every other step of the learning has it whole.
  const bool isTurnOfWhole = isLearning() && stepsLearnt % 2 == 1;
  const bool hasLimit = lowering.memoryLimit != Costs::unlimited;
  std::vector<bool> isWhole = isDeclaredWhole;
  for (const auto &[number, stage] : llvm::enumerate(model.stages))
    if (isTurnOfWhole || !stage.splitsBackward || (hasLimit && !stage.retained.isKnown()))
      isWhole[number] = true;
  return isWhole;
}

void StepTuner::learn(const StepPlan &plan, const std::map<int, std::string> &unsplit) {
  const size_t count = plan.program->ranks[mesh.pipeline.self].instructions.size();
  recorder.addStep({recent.back(), &plan.program}, {plan.measurements, plan.measurements + count});
  const std::optional<Costs> profile = recorder.collectCosts(stages, /*knowsMemory=*/false);
  const std::string gathered = coupling.gatherFromRanks(
      noticeOf(observationsOf(plan, mesh.pipeline.self, unsplit)), "learning from a step");
  ++stepsLearnt;
  if (!coupling.isLeader() || !profile)
    return;
  learner.addStep(valuesIn<Observation>(gathered), *profile);
  model = learner.model();
}

std::string StepTuner::costModel() {
  return coupling.broadcast(coupling.isLeader() ? textOf(model) : "", "sharing the cost model");
}

std::optional<TunedStep> StepTuner::lastStep() const {
  if (recent.empty())
    return std::nullopt;
  TunedStep step{.program = {}, .costs = textOf(recent.back()->costs)};
  llvm::raw_string_ostream out(step.program);
  writeProgram(*recent.back()->program, out);
  return step;
}

} // namespace schedc
