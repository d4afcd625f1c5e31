// A plan in Megatron-LM's terms.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// Whether Megatron-LM takes this layout, and then runs the usual schedule for so many chunks in
/// the very order that a plan assumes.
bool megatronCanRun(const Training &training, const Layout &layout, int chunks);

/// The value of Megatron-LM's `--pipeline-model-parallel-layout`, such as "Et*3|t*4|t*3L".
/// Requires whole layers.
std::string megatronLayout(const Split &split);

/// Megatron-LM's flags, for a shell's `$(cat ...)`: with no quotes, which it would pass on, and no
/// wildcards. Requires `Planning::forMegatron`.
std::string megatronArguments(const Training &training, const Plan &plan);

} // namespace schedc::planner
