// What to tell a user for whom nothing fits.
#pragma once

#include "planner/search/PlanMaker.h"

namespace schedc::planner {

/// Names the nearest miss among `layouts` that is worth running, and each single change of the
/// request with which a search has then found a plan.
Diagnostic explainNoFit(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts);

} // namespace schedc::planner
