// The results that `estimate` and `plan` have in common.
#pragma once

#include "planner/Plan.h"

#include "llvm/Support/JSON.h"

namespace schedc {

/// "70.6B parameters on 64 x h100-80gb, 128 sequences of 8192 tokens a step, bf16".
std::string headlineOf(const planner::Training &training);

/// A plan's choices and totals, for `--json`.
llvm::json::Object fieldsOf(const planner::Training &training, const planner::Plan &plan);

} // namespace schedc
