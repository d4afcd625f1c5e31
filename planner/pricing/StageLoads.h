// What its layers cost each stage and each rank.
#pragma once

#include "compiler/Costs.h"
#include "planner/Split.h"
#include "planner/pricing/Workload.h"

namespace schedc::planner {

/// The head, with its matrix unless it can use the embedding's.
Load headLoad(const Workload &workload, const Shape &shape);

std::vector<Load> stageLoads(const Workload &workload, const Split &split, const Shape &shape);
std::vector<Load> rankLoads(llvm::ArrayRef<Load> stages, const Shape &shape);

/// What the allocator holds for each byte of tensors, since it rounds blocks up and leaves gaps.
inline constexpr double allocatedPerByte = 1.05;

/// In seconds and allocated bytes. A rank's workspace counts as static memory of its first stage.
Costs costsOf(const Workload &workload, llvm::ArrayRef<Load> stages, const Shape &shape);

} // namespace schedc::planner
