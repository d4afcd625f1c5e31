// The header that a trainer includes.
#pragma once

#include "schedc/CompiledSchedule.h"
#include "schedc/Mesh.h"
#include "schedc/Stage.h"
#include "schedc/StepTuning.h"

namespace schedc {

enum class Reduction : uint8_t {
  /// The loss is a mean over rows. Microbatches count by their rows, the pieces of a sequence
  /// by their share of its length, and replicas equally. The rows are those of stage 0's first
  /// input.
  Mean,
  /// Losses are added, over microbatches and replicas. For a mean over tokens, let the loss divide
  /// by the count of all tokens.
  Sum,
};

/// For stages that look after their own replicas, as FSDP modules do. Each function gets a
/// stage's number, at the place where the proved program gathers, releases or reduces that stage.
struct ReplicaHooks {
  std::function<void(int stage)> gather = {};
  std::function<void(int stage)> release = {};
  std::function<void(int stage)> reduce = {};
  /// Comes before a stage's first compute after `gather`, which therefore only has to start.
  std::function<void(int stage)> awaitGather = {};
};

class Frontend;

struct PipelineOptions {
  Reduction reduction = Reduction::Mean;
  /// Each replica keeps only its share of the parameters, and a stage is whole only while needed.
  bool shardParameters = false;
  /// Set this if the shapes between stages depend on more than the shapes of the first stage's
  /// inputs. Every message's shape is then announced, and not only each new one.
  bool dynamicShapes = false;
  /// The largest sizes of each of a microbatch's inputs: those at which the costs were taken, and
  /// the memory proved. A step with anything larger is refused before it starts.
  std::vector<std::vector<int64_t>> largestInputs = {};
  ReplicaHooks hooks = {};
  /// The bytes that this rank has allocated. With it, a profile includes activation sizes.
  std::function<int64_t()> memoryInUse = {};
  /// For language bindings, such as the Python package's. A trainer leaves it empty.
  std::shared_ptr<Frontend> frontend = {};
  /// With sharding: how many of a rank's stages may be whole at once, the one that computes
  /// included. More hide slow gathers, and fewer save memory.
  int gatheredStages = 3;
  /// With replicas: about how many bytes of gradients are summed at a time. A stage's earlier
  /// buckets travel while its last backward computes the later ones.
  int64_t bucketBytes = int64_t{25} << 20;
  /// With it, each training step runs a program that is tuned for its own microbatches.
  std::optional<StepTuning> stepTuning = {};
};

struct StepOptions {
  /// Multiplies the gradients that this step adds: 1/4 to accumulate four steps into one mean.
  double scale = 1;
  /// Whether to return the last stage's outputs. By default `evaluate` does, and `step` does not.
  std::optional<bool> keepOutputs = {};
  /// Times every instruction, for `writeProfile` and `writeTrace`. So that B, I and W are all
  /// timed, one microbatch of each stage has its B split, or its I and W joined.
  bool measure = false;
  /// All ranks must give the same, or the step is an error. It may name the batch, for example.
  std::string label = {};
  /// For a tuned step, on the ranks of stage 0: each microbatch's size. By default the rows are the
  /// first dimension of the first input, and the length is all the others. An input with one
  /// dimension is one row.
  std::vector<MicrobatchSize> sizes = {};
  /// Runs the schedule as it was given, although steps are tuned. All ranks must give the same, and
  /// so must coupled pipelines.
  bool skipTuning = false;
};

/// Runs one rank of a proved program. All ranks of the mesh must make the same calls in the same
/// order, the constructor included; `parameters`, `unsplitStages` and the calls within a stage are
/// the exceptions.
class Pipeline {
public:
  /// `stages` are those of `schedule.stagesOf(mesh.rank())`. `loss` may be empty on a rank
  /// with no stage that needs it, and for inference. Replicas take on the parameters of replica 0,
  /// and the copies of a stage those of the lowest rank's.
  Pipeline(const CompiledSchedule &schedule, Mesh mesh, std::vector<Stage> stages, Loss loss,
           PipelineOptions options = {});
  Pipeline(Pipeline &&) noexcept;
  Pipeline &operator=(Pipeline &&) noexcept;
  ~Pipeline();

  /// Forward and backward over this replica's batch. Adds to the parameters' gradients.
  StepResult step(const Batch &batch, const StepOptions &options = {});
  /// The same with the microbatches given, which may differ in every dimension.
  StepResult stepMicrobatches(const std::vector<Batch> &microbatches,
                              const StepOptions &options = {});

  /// The forwards alone, with no gradients. Without targets there is no loss.
  StepResult evaluate(const Batch &batch, const StepOptions &options = {});
  StepResult evaluateMicrobatches(const std::vector<Batch> &microbatches,
                                  const StepOptions &options = {});

  /// Sets the count for the steps that follow. A count is proved at its first use, and that throws
  /// if the source refuses it, as a CSV or a program does for any but its own.
  void setMicrobatches(int64_t count);
  int microbatches() const;

  /// Within a stage or the loss: which microbatch it has been given.
  int currentMicrobatch() const;
  /// Likewise: which stage it is, and whether this is an R, in which it should not count or log.
  int currentStage() const;
  bool isRecomputing() const;
  /// Within a stage: where its inputs came from.
  const std::vector<InputEdge> &inputEdges() const;
  /// Within a stage: says something about its outputs that the next stage needs, such as how they
  /// are sharded. A note counts as a part of their shape.
  void setOutputNote(std::string note);
  /// That of the first edge in.
  const std::string &inputNote() const;

  /// What the optimizer should update: the stages' parameters in order, each once. With
  /// `shardParameters`, each is this replica's flat slice of that parameter, and may be empty.
  Tensors parameters() const;
  /// Copies of the same parameters whole, as for a checkpoint.
  Tensors wholeParameters();
  /// Whether a lower rank holds this tied weight too, and so answers for it in sums over the model.
  bool isTiedCopy(const at::Tensor &parameter) const;
  /// Scales all gradients so that their norm over the whole model is at most `maxNorm`, and
  /// returns the norm from before.
  at::Tensor clipGradientNorm(double maxNorm);

  /// Call this when the tensors between stages change for a reason that the first stage's inputs
  /// do not show, such as unfreezing a layer. It is an error if only some ranks do.
  void forgetShapes();

  /// This rank's stages whose I has had to do most of W's work in a step so far, each with the
  /// cause. The step that finds one also warns.
  const std::map<int, std::string> &unsplitStages() const;

  /// Writes a costs file, in seconds and bytes, from the measured steps. Rank 0 of replica 0
  /// writes.
  void writeProfile(const std::string &path);
  /// The text of that file, on every rank.
  std::string profile();
  /// Writes a Chrome trace of the last measured step, likewise.
  void writeTrace(const std::string &path);

  /// What tuned steps have learnt, for `StepTuning::costModel`. Coupled pipelines call it too.
  std::string costModel();
  /// The latest tuned step. A rank may call this alone.
  TunedStep lastTunedStep() const;

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace schedc
