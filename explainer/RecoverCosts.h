// From a measured step to costs under which the simulator repeats it.
#pragma once

#include "simulator/TimedStep.h"

namespace schedc {

/// Each time is the median over the microbatches. It includes the collectives and the gaps within
/// an action, which another schedule would have too. A trace shows no sizes, so those keep their
/// defaults, and memory counts in activations of one stage.
Costs recoverCosts(const TimedStep &step);

} // namespace schedc
