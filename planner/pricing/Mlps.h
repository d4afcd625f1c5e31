// The price of a dense or a routed MLP.
#pragma once

#include "planner/pricing/Pricer.h"

namespace schedc::planner {

/// With its norm, its residual sum and its weights. Traffic to its experts may hide behind `mixer`,
/// the other half of its layer. Tokens are taken to spread evenly over the experts.
Load priceMlp(const Pricer &pricer, const Mlp &mlp, const Load &mixer);

} // namespace schedc::planner
