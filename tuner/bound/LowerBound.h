// How good a schedule could possibly be.
#pragma once

#include "tuner/Problem.h"

namespace schedc {

/// No sound schedule within the memory limit has a smaller objective; under `wholeBackward`, none
/// of F and B alone. Infinite if not even one microbatch fits. docs/tuning.md gives the arguments.
double lowerBoundOf(const TuningProblem &problem);

} // namespace schedc
