#include "schedc/Pipeline.h"

#include "compiler/lowering/Lower.h"
#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Recorder.h"
#include "runtime/mesh/Notes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/xxhash.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace schedc {

class Pipeline::Impl {
public:
  Impl(const CompiledSchedule &schedule, Mesh place, Loss loss, PipelineOptions options)
      : place(std::move(place)), mesh(this->place.impl()), schedule(schedule),
        loss(std::move(loss)), options(std::move(options)), recorder(mesh) {}

  void setUp(std::vector<Stage> own) {
    mesh.guard([&] {
      adopt(std::move(own));
      lowerPrograms();
      agree();
      connect();
      replication.emplace(mesh, stages, options);
      executor.emplace(mesh, stages, loss, options, *replication);
    });
  }

  std::vector<Batch> splitUp(const Batch &batch) {
    std::vector<Batch> microbatches;
    mesh.guard([&] { microbatches = split(batch, schedule.microbatches()); });
    return microbatches;
  }

  StepResult run(bool trains, const std::vector<Batch> &given, const StepOptions &stepOptions) {
    if (trains && !training)
      throwUsage("this schedule has no backward, so it can only evaluate");
    const ProvedProgram &program = trains ? *training : inferenceProgram();
    const std::vector<Batch> nothing(given.empty() ? schedule.microbatches() : 0);
    const bool isMean = options.reduction == Reduction::Mean;
    // Outside the guard, which waits for the jobs that refer to it if the step fails.
    StepPlan plan{.program = program,
                  .microbatches = given.empty() ? nothing : given,
                  .facts = {},
                  .weights = {},
                  .gradientScale = stepOptions.scale / (isMean ? mesh.replicas.size : 1),
                  .keepsOutputs = stepOptions.keepOutputs.value_or(!trains),
                  .measurements = stepOptions.measure ? recorder.beginStep(*program) : nullptr};
    StepResult result;
    mesh.guard([&] {
      if (std::ssize(plan.microbatches) != schedule.microbatches())
        throwUsage("the schedule has {0}, but {1} were given",
                   counted(schedule.microbatches(), "microbatch"), given.size());
      plan.facts = shareFacts(trains, plan);
      plan.weights = weightsOf(plan.facts);
      rememberSignatures(plan.facts);
      if (trains)
        replication->beginStep();
      result = executor->run(plan);
      if (trains)
        replication->endStep();
      result.loss = totalOf(result.losses, plan.weights);
    });
    warnOfUnsplitStages();
    return result;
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
  const PipelineOptions options;
  std::map<int, Stage> stages;
  std::optional<ProvedProgram> training;
  std::optional<ProvedProgram> inference;
  std::optional<Replication> replication;
  std::optional<Executor> executor;
  Recorder recorder;

private:
  /// Those of the microbatches since the shapes were last forgotten.
  std::set<uint64_t> signatures;
  /// The trainer has called `forgetShapes` since the last step.
  bool hasForgotten = false;
  std::set<int> stagesWarnedOf;
  /// Why there is no `inference`, although there is a `training`.
  std::optional<Diagnostic> inferenceFault;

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
      if (!stage.forward)
        throwUsage("stage {0} has no forward", number);
      stages.emplace(number, std::move(stage));
    }
  }

  void lowerPrograms() {
    const auto &[source, costs, memoryLimit] = schedule.impl();
    const Collectives collectives = collectivesFor(mesh, options);
    const Collectives forInference = {.shard = collectives.shard};
    if (schedule.isInference()) {
      inference = orThrow(lower(source, costs, forInference, memoryLimit));
      return;
    }
    training = orThrow(lower(source, costs, collectives, memoryLimit));
    // With no backwards to hold them back, forwards may fill more slots. Only a trainer that
    // evaluates needs to hear of it.
    llvm::Expected<ProvedProgram> forwards =
        lower(Source(orThrow(verifySchedule(forwardsOf(*source.schedule())))), costs, forInference,
              memoryLimit);
    if (forwards)
      inference = std::move(*forwards);
    else
      inferenceFault = diagnosticOf(forwards.takeError());
  }

  const ProvedProgram &inferenceProgram() const {
    if (!inference)
      throwAsError(refuse(*inferenceFault));
    return *inference;
  }

  const Program &mainProgram() const { return training ? **training : **inference; }

  /// Before anything is sent: a rank with another program would hang, or swap tensors silently.
  void agree() {
    const Program &program = mainProgram();
    const std::string terms =
        text("{0:x-16}{1}{2}",
             fingerprintOf(program) ^ (training && inference ? fingerprintOf(**inference) : 0),
             options.dynamicShapes ? " with dynamic shapes" : "",
             options.reduction == Reduction::Sum ? " summing losses" : "");
    const std::string name =
        program.provenance.file ? printable(program.provenance.file->name) : "a schedule";
    const std::string mine = text("{0}: {1} for {2}", terms, name, program.shape.str());
    for (Group *group : {&mesh.pipeline, &mesh.replicas}) {
      for (const auto &[member, theirs] :
           llvm::enumerate(mesh.exchangeNotes(*group, mine, "comparing programs"))) {
        if (llvm::StringRef(theirs).split(':').first == terms)
          continue;
        mesh.activity =
            beforeFirstInstruction(program, *group, static_cast<int>(member), "comparing programs");
        throw Error("mismatch",
                    text("the programs differ: here it is {0}, and on {1} {2} it is {3}", mine,
                         group->noun, member, theirs));
      }
    }
  }

  void connect() {
    std::set<int> peers;
    for (const Instruction &each : mainProgram().ranks[mesh.pipeline.self].instructions)
      if (each.isTransfer())
        peers.insert(mainProgram().peerOf(each));
    mesh.connect(mesh.pipeline, peers);
  }

  Activity beforeFirstInstruction(const Program &program, const Group &group, int peer,
                                  const char *what) const {
    return {&program, mesh.pipeline.self, 0, what, &group, peer};
  }

  MicrobatchFacts factsOf(const Batch &batch, const std::string &circumstances) const {
    for (const auto &[input, largest] : llvm::zip(batch.inputs, options.largestInputs))
      if (input.defined() && !std::ranges::equal(input.sizes(), largest, std::less_equal()))
        throwUsage("an input is {0}, but the largest declared is [{1}]", Layout({input}).str(),
                   llvm::make_range(largest.begin(), largest.end()));
    const bool hasRows =
        !batch.inputs.empty() && batch.inputs.front().defined() && batch.inputs.front().dim() > 0;
    return {llvm::xxHash64(circumstances + Layout(batch.inputs).encode() + "/" +
                           Layout(batch.extras).encode()),
            hasRows ? batch.inputs.front().size(0) : 1};
  }

  /// The first stage's rank tells the others, who need its outputs before they can start anyway.
  /// So this is no barrier: that rank may begin a step while the others finish the last.
  std::vector<MicrobatchFacts> shareFacts(bool trains, const StepPlan &plan) {
    const std::string kind = trains ? "step" : "evaluate";
    // A rank that alone remembered a shape would decode messages by it.
    const std::string call = (std::exchange(hasForgotten, false) ? "forgetShapes and " : "") + kind;
    const int first = schedule.rankOf(0);
    if (mesh.pipeline.self != first) {
      const std::string note = mesh.receiveNote(
          beforeFirstInstruction(*plan.program, mesh.pipeline, first, "starting a step"),
          Mailbox::Topic::Step);
      const auto [theirCall, facts] = llvm::StringRef(note).split(':');
      if (theirCall != call)
        throw Error(
            "mismatch",
            text(
                "this rank called {0}, but rank {1} called {2}: all ranks must make the same calls",
                call, first, theirCall));
      return valuesIn<MicrobatchFacts>(facts.str());
    }

    // Autocast and frozen parameters change what travels, too.
    std::string circumstances =
        text("{0} {1} ", kind, c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr());
    for (const at::Tensor &parameter : replication->optimized())
      circumstances += parameter.requires_grad() ? '1' : '0';
    std::vector<MicrobatchFacts> facts;
    facts.reserve(plan.microbatches.size());
    for (const Batch &batch : plan.microbatches)
      facts.push_back(factsOf(batch, circumstances));
    for (int rank = 0; rank < mesh.pipeline.size; ++rank)
      if (rank != first)
        mesh.pipeline.mailbox->send(rank, Mailbox::Topic::Step, call + ":" + noteOf(facts));
    return facts;
  }

  /// Every rank sees the same signatures, so all forget at the same step.
  void rememberSignatures(const std::vector<MicrobatchFacts> &facts) {
    constexpr size_t mostRemembered = 4096;
    if (signatures.size() >= mostRemembered) {
      executor->forgetShapes();
      signatures.clear();
    }
    for (const MicrobatchFacts &each : facts)
      signatures.insert(each.signature);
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
    double rows = 0;
    for (const MicrobatchFacts &each : facts)
      rows += static_cast<double>(each.rows);
    std::vector<double> weights(facts.size(), 1);
    if (options.reduction == Reduction::Mean)
      for (auto &&[weight, each] : llvm::zip(weights, facts))
        weight = static_cast<double>(each.rows) / rows;
    return weights;
  }

  static at::Tensor totalOf(const Tensors &losses, const std::vector<double> &weights) {
    at::Tensor total;
    for (const auto &[each, weight] : llvm::zip(losses, weights))
      if (each.defined())
        total = total.defined() ? total.add_(each, weight) : each.mul(weight);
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

int Pipeline::currentMicrobatch() const { return impl->executor->currentMicrobatch(); }
void Pipeline::setOutputNote(std::string note) { impl->executor->outputNote = std::move(note); }
const std::string &Pipeline::inputNote() const { return impl->executor->inputNote; }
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

at::Tensor Pipeline::clipGradientNorm(double maxNorm) {
  at::Tensor norm;
  impl->mesh.guard([&] { norm = impl->replication->clipGradientNorm(maxNorm); });
  return norm;
}

void Pipeline::writeProfile(const std::string &path) {
  impl->recorder.writeProfile(path, impl->stages, impl->options.memoryInUse != nullptr);
}

void Pipeline::writeTrace(const std::string &path) { impl->recorder.writeTrace(path); }

} // namespace schedc
