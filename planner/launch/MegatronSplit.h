// How a Megatron-LM job's flags share the layers out among its stages.
#pragma once

#include "planner/EstimateRequest.h"
#include "planner/launch/Arguments.h"

namespace schedc::planner {

/// Fills in the chunks and the split, as far as `run` leaves them open. Requires that `run` has its
/// degrees. Abandons.
void fillInSplit(Arguments &arguments, int layers, RunRequest &run);

} // namespace schedc::planner
