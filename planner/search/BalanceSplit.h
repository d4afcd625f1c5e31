// Good splits in whole layers that need no simulation.
#pragma once

#include "planner/pricing/StageLoads.h"
#include "planner/search/Footprint.h"

namespace schedc::planner {

/// The ranks have about equal work. Requires `checkStageCount`.
Split balancedSplit(const Workload &workload, const Shape &shape);

/// The balanced split, with layers moved off the ranks that pass `memoryLimit` as far as that
/// helps.
Split fittedSplit(const Workload &workload, const Footprint &footprint, double memoryLimit);

} // namespace schedc::planner
