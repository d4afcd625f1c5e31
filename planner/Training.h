// A training job, and one way to lay it out on its GPUs.
#pragma once

#include "planner/Gpu.h"
#include "planner/Model.h"

#include <array>

namespace schedc::planner {

enum class Precision : uint8_t { Bf16, Fp16, Fp8 };
/// `Selective` runs the attention scores again in the backward, and `Full` the whole layer.
enum class Recompute : uint8_t { None, Selective, Full };
/// What replicas share out: `Zero1` the optimizer's state, and `Fsdp` the parameters too.
enum class Sharding : uint8_t { None, Zero1, Fsdp };

/// What users call each value of an enumeration, in its order.
using Names = std::array<llvm::StringRef, 3>;
constexpr Names namesOf(Precision) { return {"bf16", "fp16", "fp8"}; }
constexpr Names namesOf(Recompute) { return {"none", "selective", "full"}; }
constexpr Names namesOf(Sharding) { return {"none", "zero1", "fsdp"}; }

template <typename Enum> llvm::StringRef wordFor(Enum value) {
  return namesOf(value)[static_cast<size_t>(value)];
}

template <typename Enum> std::optional<Enum> valueNamed(llvm::StringRef word) {
  for (size_t value = 0; value < Names().size(); ++value)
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
};

/// GPUs are numbered as Megatron-LM does: tensor neighbours are closest, then context, data and
/// pipeline neighbours. Experts are spread over the context and data neighbours.
struct Layout {
  int tensor = 1;
  int context = 1;
  int pipeline = 1;
  int expert = 1;
  int microBatch = 1;
  Recompute recompute = Recompute::None;
  Sharding sharding = Sharding::None;

  auto operator<=>(const Layout &) const = default;

  int data(const Training &training) const { return replicas(training) / context; }
  /// How many GPUs hold the same weights.
  int replicas(const Training &training) const { return training.gpus / tensor / pipeline; }
  int microbatches(const Training &training) const {
    return training.globalBatch / data(training) / microBatch;
  }
};

/// Says why `layout` cannot run `training`, memory aside. Everything else requires that it can.
std::optional<Diagnostic> checkLayout(const Training &training, const Layout &layout);

/// "tp 8, cp 1, pp 4, dp 2".
std::string degreesOf(const Training &training, const Layout &layout);

/// The library schedule that trainers run with this many chunks, unless told otherwise.
llvm::StringRef usualSchedule(int64_t chunks);

} // namespace schedc::planner
