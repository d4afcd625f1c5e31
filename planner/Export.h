// A plan in the terms of the trainers that will run it.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// The value of Megatron-LM's `--pipeline-model-parallel-layout`, such as "Et*3|t*4|t*3L".
/// Requires whole layers.
std::string megatronLayout(const Split &split);

/// Megatron-LM's flags, one a line, quoted for a shell. Requires `Planning::forMegatron`.
std::string megatronArguments(const Training &training, const Plan &plan);

/// The tables of a torchtitan job file. Requires `Planning::forTorchtitan`.
std::string torchtitanOptions(const Training &training, const Plan &plan,
                              llvm::StringRef schedulePath);

/// The winner, lowered for its costs. Unlike the CSV, it holds the order of the transfers.
inline constexpr llvm::StringLiteral programFileName = "program.json";

/// Writes schedule.csv, costs.json, torchtitan.toml, megatron.args and program.json into `folder`,
/// which is made if need be, and torchtitan-schedule.csv if torchtitan needs another order. Returns
/// their paths. If Megatron-LM has no plan, a stale file for it is removed.
llvm::Expected<std::vector<std::string>>
writePlan(const Training &training, const Planning &planning, llvm::StringRef folder);

} // namespace schedc::planner
