// The price of attention, and of the recurrences that stand in for it.
#pragma once

#include "planner/pricing/Pricer.h"

namespace schedc::planner {

/// With its norm, its residual sum and its weights.
Load priceMixer(const Pricer &pricer, const Mixer &mixer);

} // namespace schedc::planner
