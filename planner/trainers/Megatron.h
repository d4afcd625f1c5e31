// A plan in Megatron-LM's terms.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// The value of Megatron-LM's `--pipeline-model-parallel-layout`, such as "Et*3|t*4|t*3mL".
/// Requires whole layers, and the prediction layers in the last stage.
std::string megatronLayout(const Model &model, const Split &split);

/// Megatron-LM's flags, for a shell's `$(cat ...)`: with no quotes, which it would pass on.
/// Requires `Planning::forMegatron`.
std::string megatronArguments(const Training &training, const Plan &plan);

/// Likewise, the flags for the precision and for the attention kernel.
std::string megatronKernelArguments(const Training &training);

} // namespace schedc::planner
