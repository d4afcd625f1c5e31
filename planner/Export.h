// Writes a plan's files.
#pragma once

#include "planner/Plan.h"

namespace schedc::planner {

/// The winner, lowered for its costs. Unlike the CSV, it holds the order of the transfers.
inline constexpr llvm::StringLiteral programFileName = "program.json";

/// Writes schedule.csv, costs.json, torchtitan.toml, torchtitan_0_3.py, torchtitan_0_4.py,
/// megatron.args and program.json into `folder`, which is made if need be, and
/// torchtitan-schedule.csv if torchtitan needs another order. Returns their paths. If Megatron-LM
/// has no plan, a stale file for it is removed.
llvm::Expected<std::vector<std::string>>
writePlan(const Training &training, const Planning &planning, llvm::StringRef folder);

} // namespace schedc::planner
