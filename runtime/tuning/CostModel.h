// What each stage costs for a microbatch of any size, and the text that keeps it.
#pragma once

#include "compiler/Costs.h"
#include "runtime/tuning/Curves.h"

namespace schedc {

/// F, B, I, W and R: the first of `Pass`.
inline constexpr size_t timedPasses = 5;

struct StageModel {
  /// By pass.
  std::array<TimeCurve, timedPasses> seconds;
  /// As in a costs file, in bytes.
  MemoryCurve activation;
  MemoryCurve retained;
  MemoryCurve checkpoint;
  MemoryCurve message;
  /// Its weights and their gradients.
  double staticMemory = 0;
  bool splitsBackward = true;
};

struct CostModel {
  std::vector<StageModel> stages;
  double latency = 0;
  double hostBandwidth = Costs::unlimited;

  /// The costs of one program for several pipelines, which has to allow for the dearest of their
  /// microbatches. `sizes` has a list for each pipeline. What does not depend on a size comes from
  /// `given`, if that has it.
  Costs costsFor(llvm::ArrayRef<std::vector<MicrobatchSize>> sizes, const Costs &given) const;
};

/// It reads back to the last bit.
std::string textOf(const CostModel &model);
llvm::Expected<CostModel> readCostModel(const std::string &source, int stages);

} // namespace schedc
