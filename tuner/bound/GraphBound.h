// A lower bound that holds for any shape, any costs and any recipes.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bound {

/// It assumes no order of the microbatches. Infinite if some activation does not fit by itself.
double graphBoundOf(const TuningProblem &problem);

} // namespace schedc::bound
