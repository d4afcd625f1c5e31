#include "schedc/Pipeline.h"

#include "compiler/formats/Files.h"
#include "runtime/Calibration.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/MemoryProbe.h"
#include "runtime/execute/RandomState.h"
#include "runtime/tuning/StepTuner.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <numeric>

namespace schedc {

class Pipeline::Impl {
public:
  Impl(const CompiledSchedule &schedule, Mesh place, Loss loss, PipelineOptions options)
      : place(std::move(place)), mesh(this->place.impl()), schedule(schedule),
        loss(std::move(loss)), options(std::move(options)), recorder(mesh),
        costs(schedule.impl().costs) {
    if (this->options.stepTuning && !this->options.memoryInUse)
      this->options.memoryInUse = memoryProbe(mesh.device);
  }

  ~Impl() { mesh.finish(); }
  Impl(const Impl &) = delete;
  Impl &operator=(const Impl &) = delete;

  void setUp(std::vector<Stage> own) {
    mesh.guard([&] {
      if (options.gatheredStages < 1)
        throwUsage("at least 1 stage must be gathered at a time, not {0}", options.gatheredStages);
      adopt(std::move(own));
      agreeOnAbilities();
      if (options.stepTuning) {
        mesh.activity = {.what = "setting up tuned steps"};
        tuner.emplace(mesh, schedule, stages, *options.stepTuning, lowering());
      } else if (schedule.impl().areCostsAssumed && !schedule.impl().source.written() &&
                 !schedule.isInference() && schedule.ranks() > 1) {
        calibration.emplace(mesh);
      }
      programs = &programsFor(schedule.microbatches());
      firstFingerprint = programs->fingerprint();
      agree({&mesh.pipeline, &mesh.replicas});
      connect();
      replication.emplace(mesh, stages, options, ranksOfCopies());
      executor.emplace(mesh, stages, loss, options, *replication);
      mesh.drain();
    });
  }

  std::vector<Batch> splitUp(const Batch &batch) {
    std::vector<Batch> parts;
    mesh.guard([&] {
      parts = cutsSequences ? splitIntoSlices(batch, microbatches(), schedule.slices())
                            : split(batch, microbatches());
    });
    return parts;
  }

  StepResult run(bool trains, const std::vector<Batch> &given, const StepOptions &stepOptions) {
    if (trains && calibration && calibration->isComplete())
      lowerForMeasuredCosts();
    ProgramPointer program = programs->select(trains);
    const bool isTuned = trains && tuner && !stepOptions.skipTuning;
    const bool learns = isTuned && tuner->isLearning();
    const std::vector<Batch> nothing(given.empty() ? microbatches() : 0);
    const std::vector<Batch> &batches = given.empty() ? nothing : given;
    std::optional<CpuMemoryCounter> counter;
    if (tuner && (learns || stepOptions.measure) && mesh.device.is_cpu())
      counter.emplace();
    // Outside the guard, which waits for the jobs that refer to them if the step fails.
    std::vector<Measurement> measurements;
    std::optional<StepPlan> plan;
    std::optional<Diagnostic> refusal;
    StepResult result;
    mesh.guard([&] {
      if (std::ssize(batches) != microbatches())
        throwUsage("the schedule has {0}, but {1} were given",
                   counted(microbatches(), "microbatch"), given.size());
      const std::vector<MicrobatchFacts> facts =
          shareFacts(trains, **program, batches, stepOptions);
      if (isTuned) {
        llvm::Expected<ProgramPointer> tuned = tuner->programFor(*program, facts);
        if (!tuned) { // To throw within the guard would end the mesh.
          refusal = diagnosticOf(tuned.takeError());
          return;
        }
        program = std::move(*tuned);
      }
      measurements = roomToMeasure(program, learns || (trains && isCalibrating()), stepOptions);
      const bool measuresMemory = trains && options.memoryInUse && (learns || stepOptions.measure);
      if (measuresMemory && !std::exchange(hasWorkspaces, true))
        allocateWorkspaces(mesh.device);
      const bool isMean = options.reduction == Reduction::Mean;
      plan.emplace(StepPlan{.program = *program,
                            .microbatches = batches,
                            .facts = facts,
                            .weights = weightsOf(facts),
                            .gradientScale = stepOptions.scale / (isMean ? mesh.replicas.size : 1),
                            .keepsOutputs = stepOptions.keepOutputs.value_or(!trains),
                            .measurements = measurements.empty() ? nullptr : measurements.data()});
      result = execute(trains, *plan);
      if (learns)
        tuner->learn(*plan, executor->unsplitStages());
    });
    if (refusal)
      throwAsError(refuse(std::move(*refusal)));
    if (trains && calibration)
      calibration->addStep(program, measurements);
    if (stepOptions.measure)
      recorder.addStep(program, std::move(measurements));
    if (!isTuned) // The tuner stops splitting such a stage by itself.
      warnOfUnsplitStages();
    return result;
  }

  int microbatches() const { return programs->main().shape.microbatches; }

  /// The pipeline's ranks compare their programs as each step starts, and so need no more here.
  void setMicrobatches(int64_t count) {
    if (count == microbatches())
      return;
    programs = &programsFor(count);
    mesh.guard([&] {
      agree({&mesh.replicas});
      connect(); // A copy that took no microbatch may now have some.
    });
  }

  std::optional<Costs> collectProfile() {
    return recorder.collectCosts(stages, options.memoryInUse != nullptr);
  }

  void forgetShapes() {
    executor->forgetShapes();
    hasForgotten = hasForgotten || !signatures.empty();
    signatures.clear();
  }

  const Mesh place;
  Mesh::Impl &mesh;
  const CompiledSchedule schedule;
  const Loss loss;
  PipelineOptions options;
  std::map<int, Stage> stages;
  std::optional<Replication> replication;
  std::optional<Executor> executor;
  Recorder recorder;
  std::optional<StepTuner> tuner;

private:
  const RankThread thread;
  /// Those of the microbatches since the shapes were last forgotten.
  std::set<uint64_t> signatures;
  /// The trainer has called `forgetShapes` since the last step.
  bool hasForgotten = false;
  bool hasWorkspaces = false;
  std::set<int> stagesWarnedOf;
  /// Those that order the transfers.
  Costs costs;
  /// Present until the measured costs have replaced the assumed ones.
  std::optional<Calibration> calibration;
  /// By the count of microbatches. A device may still be running any of them.
  std::map<int64_t, Programs> lowered;
  const Programs *programs = nullptr;
  uint64_t firstFingerprint = 0;
  /// The schedule has slices, and the stages carry from one to the next.
  bool cutsSequences = false;
  /// Some stage of some rank can overlap a forward with a backward.
  bool overlaps = false;

  void adopt(std::vector<Stage> own) {
    if (schedule.ranks() != mesh.pipeline.size)
      throwUsage("the schedule has {0}, but the mesh's pipeline has {1}",
                 counted(schedule.ranks(), "rank"), mesh.pipeline.size);
    const std::vector<int> numbers = schedule.stagesOf(mesh.pipeline.self);
    if (own.size() != numbers.size())
      throwUsage("the schedule gives this rank {0} ({1}), but {2} were handed over",
                 counted(std::ssize(numbers), "stage"),
                 llvm::make_range(numbers.begin(), numbers.end()), own.size());
    for (auto &&[number, stage] : llvm::zip(numbers, own)) {
      if (!stage.forward && !stage.forwardSlice)
        throwUsage("stage {0} has no forward", number);
      if (stage.loss && !schedule.hasLoss(number))
        throwUsage("stage {0} has a loss of its own, but only a stage with no edge out can: give "
                   "that loss a stage, with an edge from this one",
                   number);
      stages.emplace(number, std::move(stage));
    }
  }

  /// What any stage offers changes the program, or the microbatches, of all ranks.
  void agreeOnAbilities() {
    enum Ability : uint8_t { Overlaps, Carries, LacksCarry, Tunes, LacksTuning, Count };
    std::vector<bool> abilities(Count);
    abilities[options.stepTuning ? Tunes : LacksTuning] = true;
    for (const auto &[number, stage] : stages) {
      abilities[Overlaps] = abilities[Overlaps] || stage.overlapped;
      abilities[stage.forwardSlice ? Carries : LacksCarry] = true;
    }
    abilities = mesh.anyOf(mesh.pipeline, abilities, "comparing stages");
    overlaps = abilities[Overlaps];
    cutsSequences = schedule.slices() > 1 && abilities[Carries];
    if (cutsSequences && abilities[LacksCarry])
      throwUsage("only some stages take slices of a sequence. Give all of them forwardSlice, or in "
                 "Python sliced=True, even those that carry nothing");
    if (abilities[Tunes] && abilities[LacksTuning])
      throwUsage("only some ranks tune their steps. Give all of them the same stepTuning, or in "
                 "Python tune_steps");
  }

  Ties::RanksOfCopies ranksOfCopies() const {
    Ties::RanksOfCopies ranks;
    for (const auto &[number, stage] : stages)
      if (std::vector<int> holders = schedule.ranksOf(number); holders.size() > 1)
        ranks.emplace(number, std::move(holders));
    return ranks;
  }

  std::vector<ReplicatedWeights> replicatedByTrainer() const {
    if (options.frontend && options.frontend->findReplicatedWeights)
      return options.frontend->findReplicatedWeights();
    return {};
  }

  StepResult execute(bool trains, const StepPlan &plan) {
    rememberSignatures(plan.facts);
    if (trains && options.frontend && options.frontend->beginTraining)
      options.frontend->beginTraining();
    if (trains)
      replication->beginStep(replicatedByTrainer());
    StepResult result = executor->run(plan);
    if (trains)
      replication->endStep();
    result.loss = totalOf(result.losses, plan.weights);
    return result;
  }

  RuntimeLowering lowering() const {
    return {.collectives = collectivesFor(mesh, options),
            .memoryLimit = schedule.impl().memoryLimit,
            .gatheredStages = options.gatheredStages,
            .receivesSpin = !mesh.device.is_cpu(),
            .cells = overlaps ? Cells::Whole : Cells::Split};
  }

  Programs lower(int64_t count) const {
    return {count == schedule.microbatches() ? schedule : withMicrobatches(schedule, count), costs,
            lowering()};
  }

  const Programs &programsFor(int64_t count) {
    if (!lowered.contains(count))
      lowered.emplace(count, lower(count));
    return lowered.at(count);
  }

  void lowerForMeasuredCosts() {
    const std::optional<Costs> measured = calibration->agreeOnCosts(costs, firstFingerprint);
    calibration.reset();
    if (!measured)
      return;
    costs = *measured;
    mesh.guard([&] {
      mesh.drain(); // The programs that go may be running.
      const int count = microbatches();
      Programs candidate = lower(count);
      std::erase_if(lowered, [&](const auto &entry) { return entry.first != count; });
      if (isWorthChanging(programs->main(), candidate.main(), costs))
        lowered.at(count) = std::move(candidate);
    });
  }

  bool isCalibrating() const { return calibration && calibration->wantsStep(); }

  /// Empty if neither the trainer wants the step measured, nor the runtime, to learn its costs.
  std::vector<Measurement> roomToMeasure(const ProgramPointer &program, bool learns,
                                         const StepOptions &stepOptions) const {
    if (!stepOptions.measure && !learns)
      return {};
    std::vector<Measurement> room((*program)->ranks[mesh.pipeline.self].instructions.size());
    if (stepOptions.measure)
      chooseProbes(**program, mesh.pipeline.self, recorder.stepsOf(program), room);
    return room;
  }

  void agree(std::vector<Group *> groups) {
    const std::string terms = text(
        "{0:x-16}{1}{2}{3}{4}{5}", programs->fingerprint(), calibration ? " with no costs" : "",
        tuner ? tuner->terms() : "", options.dynamicShapes ? " with dynamic shapes" : "",
        options.reduction == Reduction::Sum ? " summing losses" : "",
        mesh.replicas.size > 1 ? text(" in buckets of {0} bytes", options.bucketBytes) : "");
    if (tuner)
      llvm::append_range(groups, tuner->coupledGroups());
    for (Group *group : groups)
      agreeOnProgram(*group, programs->main(), mesh.pipeline.self, terms, mesh.activity);
  }

  void connect() {
    const Program &program = programs->main();
    std::set<int> peers;
    for (const Instruction &instruction : program.ranks[mesh.pipeline.self].instructions)
      if (instruction.isTransfer())
        peers.insert(program.peerOf(instruction));
    mesh.connect(mesh.pipeline, peers);
  }

  MicrobatchFacts factsOf(const Batch &batch, const std::string &circumstances) const {
    for (const auto &[input, largest] : llvm::zip(batch.inputs, options.largestInputs))
      if (input.defined() && !std::ranges::equal(input.sizes(), largest, std::less_equal()))
        throwUsage("an input is {0}, but the largest declared is [{1}]", PayloadSpec({input}).str(),
                   llvm::make_range(largest.begin(), largest.end()));
    const auto sizeAlong = [&](int dimension) {
      const bool hasIt = !batch.inputs.empty() && batch.inputs.front().defined() &&
                         batch.inputs.front().dim() > dimension;
      return hasIt ? batch.inputs.front().size(dimension) : 1;
    };
    return {llvm::xxHash64(circumstances + PayloadSpec(batch.inputs).encode() + "/" +
                           PayloadSpec(batch.extras).encode()),
            sizeAlong(0), cutsSequences ? sizeAlong(1) : 1, sizeOfInputs(batch.inputs)};
  }

  std::vector<MicrobatchFacts> shareFacts(bool trains, const Program &program,
                                          const std::vector<Batch> &batches,
                                          const StepOptions &stepOptions) {
    const std::string kind = trains ? "step" : "evaluate";
    // A rank that alone remembered a shape would decode messages by it.
    std::string call = (std::exchange(hasForgotten, false) ? "forgetShapes and " : "") + kind;
    if (programs->fingerprint() != firstFingerprint)
      call += text(" with {0} (program {1:x-16})", counted(microbatches(), "microbatch"),
                   programs->fingerprint());
    if (trains && tuner && stepOptions.skipTuning)
      call += " without tuning";
    if (!stepOptions.label.empty())
      call += " on " + quote(stepOptions.label);
    std::vector<MicrobatchFacts> facts;
    if (llvm::any_of(stages, [&](const auto &own) { return program.shape.takesData(own.first); })) {
      facts = factsOf(kind, batches);
      replaceSizes(facts, stepOptions.sizes);
    }
    return agreeOnStep(mesh.pipeline, program, call, facts, mesh.activity);
  }

  std::vector<MicrobatchFacts> factsOf(const std::string &kind,
                                       const std::vector<Batch> &microbatches) const {
    // Autocast and frozen parameters change what travels, too.
    std::string circumstances =
        text("{0} {1} ", kind, c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr());
    for (const at::Tensor &parameter : replication->optimized())
      circumstances += parameter.requires_grad() ? '1' : '0';
    std::vector<MicrobatchFacts> facts;
    facts.reserve(microbatches.size());
    // What a piece sends may depend on the pieces before it, so they count in its signature.
    for (const Batch &batch : microbatches) {
      const bool continues = cutsSequences && facts.size() % schedule.slices() != 0;
      facts.push_back(
          factsOf(batch, continues ? std::to_string(facts.back().signature) : circumstances));
    }
    return facts;
  }

  /// Every rank sees the same signatures, so all forget at the same step.
  void rememberSignatures(const std::vector<MicrobatchFacts> &facts) {
    constexpr size_t mostRemembered = 4096;
    if (signatures.size() >= mostRemembered) {
      executor->forgetShapes();
      signatures.clear();
    }
    for (const MicrobatchFacts &fact : facts)
      signatures.insert(fact.signature);
  }

  void warnOfUnsplitStages() {
    std::string news;
    for (const auto &[stage, cause] : executor->unsplitStages())
      if (stagesWarnedOf.insert(stage).second)
        news += text("stage {0} cannot split its backward, because of {1}: its I does the work of "
                     "its W. ",
                     stage, cause);
    if (!news.empty()) {
      TORCH_WARN(news, "A schedule with whole backwards, such as interleaved-1f1b, may be faster.");
    }
  }

  std::vector<double> weightsOf(const std::vector<MicrobatchFacts> &facts) const {
    std::vector<double> weights(facts.size(), 1);
    if (options.reduction == Reduction::Sum)
      return weights;
    const size_t pieces = cutsSequences ? schedule.slices() : 1;
    std::vector<double> lengths(facts.size() / pieces);
    for (const auto &[index, fact] : llvm::enumerate(facts))
      lengths[index / pieces] += static_cast<double>(fact.length);
    for (const auto &[index, fact] : llvm::enumerate(facts))
      weights[index] = static_cast<double>(fact.rows * fact.length) / lengths[index / pieces];
    const double rows = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double &weight : weights)
      weight /= rows;
    return weights;
  }

  static at::Tensor totalOf(const Tensors &losses, const std::vector<double> &weights) {
    at::Tensor total;
    for (const auto &[value, weight] : llvm::zip(losses, weights))
      if (value.defined())
        total = total.defined() ? total.add_(value, weight) : value.mul(weight);
    return total.defined() ? total.squeeze() : total;
  }
};

Pipeline::Pipeline(const CompiledSchedule &schedule, Mesh mesh, std::vector<Stage> stages,
                   Loss loss, PipelineOptions options)
    : impl(std::make_unique<Impl>(schedule, std::move(mesh), std::move(loss), std::move(options))) {
  impl->setUp(std::move(stages));
}

Pipeline::Pipeline(Pipeline &&) noexcept = default;
Pipeline &Pipeline::operator=(Pipeline &&) noexcept = default;
Pipeline::~Pipeline() = default;

StepResult Pipeline::step(const Batch &batch, const StepOptions &options) {
  return stepMicrobatches(impl->splitUp(batch), options);
}

StepResult Pipeline::stepMicrobatches(const std::vector<Batch> &microbatches,
                                      const StepOptions &options) {
  return impl->run(/*trains=*/true, microbatches, options);
}

StepResult Pipeline::evaluate(const Batch &batch, const StepOptions &options) {
  return evaluateMicrobatches(impl->splitUp(batch), options);
}

StepResult Pipeline::evaluateMicrobatches(const std::vector<Batch> &microbatches,
                                          const StepOptions &options) {
  return impl->run(/*trains=*/false, microbatches, options);
}

int Pipeline::currentMicrobatch() const { return impl->executor->currentForward().microbatch; }
int Pipeline::currentStage() const { return impl->executor->currentForward().stage; }
bool Pipeline::isRecomputing() const { return impl->executor->currentForward().isRecomputing; }

const std::vector<InputEdge> &Pipeline::inputEdges() const {
  return impl->executor->currentForward().inputEdges;
}

void Pipeline::setOutputNote(std::string note) {
  impl->executor->currentForward().outputNote = std::move(note);
}

const std::string &Pipeline::inputNote() const {
  static const std::string noNote;
  return inputEdges().empty() ? noNote : inputEdges().front().note;
}

void Pipeline::setMicrobatches(int64_t count) { impl->setMicrobatches(count); }
int Pipeline::microbatches() const { return impl->microbatches(); }
Tensors Pipeline::parameters() const { return impl->replication->optimized(); }
void Pipeline::forgetShapes() { impl->forgetShapes(); }

const std::map<int, std::string> &Pipeline::unsplitStages() const {
  return impl->executor->unsplitStages();
}

Tensors Pipeline::wholeParameters() {
  Tensors result;
  impl->mesh.guard([&] { result = impl->replication->wholeParameters(); });
  return result;
}

bool Pipeline::isTiedCopy(const at::Tensor &parameter) const {
  return impl->replication->isTiedCopy(parameter);
}

at::Tensor Pipeline::clipGradientNorm(double maxNorm) {
  at::Tensor norm;
  impl->mesh.guard([&] { norm = impl->replication->clipGradientNorm(maxNorm); });
  return norm;
}

void Pipeline::writeProfile(const std::string &path) {
  if (const std::optional<Costs> costs = impl->collectProfile())
    orThrow(writeFile(path, [&](llvm::raw_ostream &out) {
      out << textOf(*costs);
      return llvm::Error::success();
    }));
}

std::string Pipeline::profile() {
  const std::optional<Costs> costs = impl->collectProfile();
  std::string json;
  impl->mesh.guard(
      [&] { json = impl->mesh.takeFromFirst(costs ? textOf(*costs) : "", "sharing a profile"); });
  return json;
}

void Pipeline::writeTrace(const std::string &path) { impl->recorder.writeTrace(path); }

std::string Pipeline::costModel() {
  if (!impl->tuner || !impl->tuner->hasModel())
    throwUsage("there is no cost model: it comes with the first tuned step");
  std::string model;
  impl->mesh.guard([&] { model = impl->tuner->costModel(); });
  return model;
}

TunedStep Pipeline::lastTunedStep() const {
  std::optional<TunedStep> step = impl->tuner ? impl->tuner->lastStep() : std::nullopt;
  if (!step)
    throwUsage("no step has been tuned");
  return std::move(*step);
}

} // namespace schedc
