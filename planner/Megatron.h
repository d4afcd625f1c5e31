// A plan in Megatron-LM's terms.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// The value of Megatron-LM's `--pipeline-model-parallel-layout`, such as "Et*3|t*4|t*3L".
/// Requires whole layers.
std::string megatronLayout(const Split &split);

/// Megatron-LM's flags, one a line, quoted for a shell. Requires `Planning::forMegatron`.
std::string megatronArguments(const Training &training, const Plan &plan);

} // namespace schedc::planner
