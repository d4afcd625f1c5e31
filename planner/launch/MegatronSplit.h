// How a Megatron-LM job's flags share the layers out among its stages. Both functions abandon.
#pragma once

#include "planner/launch/Arguments.h"
#include "planner/request/EstimateRequest.h"

namespace schedc::planner {

int predictionLayersOf(Arguments &arguments);

/// Fills in the chunks and the split, as far as `run` leaves them open. Requires that `run` has its
/// degrees.
void fillInSplit(Arguments &arguments, const Model &model, RunRequest &run);

} // namespace schedc::planner
