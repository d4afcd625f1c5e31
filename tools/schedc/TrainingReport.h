// The words that `estimate` and `plan` have in common.
#pragma once

#include "planner/Training.h"

namespace schedc {

/// "70.6B parameters on 64 x h100-80gb, 128 sequences of 8192 tokens a step, bf16".
std::string headlineOf(const planner::Training &training);

} // namespace schedc
