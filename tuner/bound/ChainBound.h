// The lower bound of a chain with equal microbatches, all of whose activations stay on the device.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bound {

/// Infinite if not even one microbatch fits.
double chainBoundOf(const TuningProblem &problem);

} // namespace schedc::bound
