// Finds one step's program, on one rank. Nothing here communicates.
#pragma once

#include "compiler/lowering/Lower.h"
#include "runtime/tuning/CostModel.h"

namespace schedc {

/// A proved program, and what it was lowered from.
struct StepProgram {
  Source source;
  Costs costs;
  ProvedProgram program;
};

struct StepSearch {
  /// What the pipeline would run if it did not tune.
  const ProvedProgram &usual;
  /// The schedule's own.
  const Costs &given;
  /// With the memory limit.
  const RuntimeLowering &lowering;
  const StepTuning &options;

  /// For the step that is measured first, when nothing is known. Under a limit it takes the least
  /// memory that any step can, and shows what each form of the backward holds.
  llvm::Expected<StepProgram> first(const std::vector<bool> &isWhole) const;

  /// `sizes` has a list for each pipeline that will run the program. Refuses with `memory` if the
  /// batch cannot fit. `isWhole` is by stage.
  llvm::Expected<StepProgram> best(const CostModel &model,
                                   llvm::ArrayRef<std::vector<MicrobatchSize>> sizes,
                                   const std::vector<bool> &isWhole) const;
};

} // namespace schedc
