// Reads a Megatron-LM job's own flags.
#pragma once

#include "planner/request/EstimateRequest.h"

namespace schedc::planner {

/// Fills in what `request` leaves open from the flags in `file`, and from Megatron-LM's defaults
/// for those that are absent. It warns of flags that change the cost and are not modelled.
llvm::Error fillInMegatronJob(const SourcePtr &file, EstimateRequest &request, Warnings &warnings);

} // namespace schedc::planner
