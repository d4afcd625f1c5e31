// How good a schedule could possibly be.
#pragma once

#include "tuner/Problem.h"

namespace schedc {

/// No sound schedule of the problem's shape has a smaller objective, if it keeps to the memory
/// limit and to the verbs that the problem allows. It is infinite only if nothing fits.
/// docs/tuner.md gives the arguments.
double lowerBoundOf(const TuningProblem &problem);

} // namespace schedc
