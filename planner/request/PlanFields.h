// The result of `plan` as the fields of `--json`, from which Python's result is made too.
#pragma once

#include "planner/request/PlanRequest.h"

#include "llvm/Support/JSON.h"

namespace schedc::planner {

/// The winner's fields, and under further keys the other plans'.
llvm::json::Object fieldsOf(const PlanAnswer &answer);

} // namespace schedc::planner
