// The schedules that tuned steps need and no search gives.
#pragma once

#include "compiler/Source.h"

namespace schedc {

/// One microbatch at a time, or one sequence of slices, which takes the least memory. `backward`
/// spells what each stage runs when the gradient comes, as in "B" or "RIW". `afterForward` is
/// what follows its F, as in "OD".
Source oneAtATime(const Shape &shape, llvm::StringRef backward, llvm::StringRef afterForward = "");

/// The cells of `schedule`, of which none overlap. A stage for which `isWhole` is set has a B in
/// the place of each I, and no W.
Source withWholeBackwards(const Schedule &schedule, const std::vector<bool> &isWhole);

} // namespace schedc
