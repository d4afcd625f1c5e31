// A training job, and one way to lay it out on its GPUs.
#pragma once

#include "planner/Gpu.h"
#include "planner/Modules.h"
#include "planner/models/Model.h"

#include <array>

namespace schedc::planner {

/// Of the layers' matmuls.
enum class Precision : uint8_t { Bf16, Fp16, Fp8, Mxfp8, Nvfp4 };
/// What replicas share out: `Zero1` the optimizer's state, and `Fsdp` the parameters too.
enum class Sharding : uint8_t { None, Zero1, Fsdp };
/// The library that sends tokens to their experts.
enum class Dispatcher : uint8_t { AllToAll, DeepEp, HybridEp };
/// `Partial` graphs capture all but the experts and their traffic, whose sizes vary.
enum class CudaGraphs : uint8_t { None, Partial, Full };

/// What users call each value of an enumeration, in its order.
template <size_t Count> using Names = std::array<llvm::StringRef, Count>;
constexpr Names<5> namesOf(Precision) { return {"bf16", "fp16", "fp8", "mxfp8", "nvfp4"}; }
constexpr Names<3> namesOf(Sharding) { return {"none", "zero1", "fsdp"}; }
constexpr Names<3> namesOf(Dispatcher) { return {"alltoall", "deepep", "hybridep"}; }
constexpr Names<3> namesOf(CudaGraphs) { return {"none", "partial", "full"}; }

template <typename Enum> llvm::StringRef wordFor(Enum value) {
  return namesOf(value)[static_cast<size_t>(value)];
}

template <typename Enum> std::optional<Enum> valueNamed(llvm::StringRef word) {
  for (size_t value = 0; value < namesOf(Enum()).size(); ++value)
    if (namesOf(Enum())[value] == word)
      return static_cast<Enum>(value);
  return std::nullopt;
}

/// No count of a `Training` or a `Layout` is larger, so three can be multiplied safely.
inline constexpr int mostCount = 1 << 21;

/// What the user has settled. Batches count sequences.
struct Training {
  Model model;
  Gpu gpu;
  int gpus = 1;
  int globalBatch = 1;
  int sequence = 1;
  Precision precision = Precision::Bf16;
  bool hasSequenceParallelism = true;
  bool hasFlashAttention = true;
  Dispatcher dispatcher = Dispatcher::AllToAll;
  CudaGraphs cudaGraphs = CudaGraphs::None;
  /// If not 0, only adapters of this rank learn. Routed experts get none.
  int loraRank = 0;
  /// So many of the first layers learn nothing, and if there are any, nor does what is before them.
  int frozenLayers = 0;
  /// The tokens of each sequence that the vision tower makes from one image.
  int imageTokens = 0;
};

/// How traffic to the experts hides behind another microbatch.
enum class ExpertOverlap : uint8_t {
  None,
  /// Past the warm-up, the trainer runs each forward beside a backward, as Megatron-LM can.
  Paired,
  /// Only in the overlapped cells of the schedule.
  InCells,
};

/// GPUs are numbered as Megatron-LM does: tensor neighbours are closest, then context, data and
/// pipeline neighbours. The experts number a stage's GPUs anew: the tensor neighbours within an
/// expert are closest, then those with other experts, then replicas.
struct Layout {
  int tensor = 1;
  int context = 1;
  int pipeline = 1;
  int expert = 1;
  int microBatch = 1;
  Recompute recompute = {};
  Sharding sharding = Sharding::None;
  /// How many GPUs share out one expert, if not as many as `tensor`.
  std::optional<int> expertTensor = {};
  ExpertOverlap expertOverlap = ExpertOverlap::None;
  Modules offloaded = {};

  auto operator<=>(const Layout &) const = default;

  int expertTensorDegree() const { return expertTensor.value_or(tensor); }
  int data(const Training &training) const { return replicas(training) / context; }
  /// How many GPUs hold the same weights.
  int replicas(const Training &training) const { return training.gpus / tensor / pipeline; }
  int microbatches(const Training &training) const {
    return training.globalBatch / data(training) / microBatch;
  }
};

/// Operations a second in a large matmul, or 0 if `gpu` lacks `precision`.
double matmulRate(const Gpu &gpu, Precision precision);

/// Says why `layout` cannot run `training`, memory aside. Everything else requires that it can.
std::optional<Diagnostic> checkLayout(const Training &training, const Layout &layout);

/// "tp 8, cp 1, pp 4, dp 2".
std::string degreesOf(const Training &training, const Layout &layout);

/// The library schedule that trainers run with this many chunks, unless told otherwise.
llvm::StringRef usualSchedule(int64_t chunks);

} // namespace schedc::planner
