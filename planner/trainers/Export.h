// Writes a plan's files.
#pragma once

#include "planner/request/PlanRequest.h"

namespace schedc::planner {

/// The winner, lowered for its costs. Unlike the CSV, it holds the order of the transfers.
inline constexpr llvm::StringLiteral programFileName = "program.json";

/// Writes the files that docs/planning.md lists into `folder`, which is made if need be, and
/// returns their paths. Those of an earlier plan that this one lacks are removed.
llvm::Expected<std::vector<std::string>> writePlan(const PlanAnswer &answer,
                                                   llvm::StringRef folder);

} // namespace schedc::planner
