// From a measured timeline back to costs.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

/// Costs with each action's mean time in `timeline`, and the defaults for all else.
Costs meanCostsOf(const Timeline &timeline);

} // namespace schedc
