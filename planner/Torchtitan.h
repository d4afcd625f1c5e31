// A plan in torchtitan's terms.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// The tables of a torchtitan job file. Requires `Planning::forTorchtitan`.
std::string torchtitanOptions(const Training &training, const Plan &plan,
                              llvm::StringRef schedulePath);

} // namespace schedc::planner
