// Of plans that are about as fast, the one that an expert would rather run.
#pragma once

#include "planner/search/PlanMaker.h"

namespace schedc::planner {

/// How many of tensor, context, pipeline and expert parallelism `layout` has.
int kindsOfParallelism(const Layout &layout);

/// The mean square of how far the stages are from equal layers, as a share of those.
float unevenness(const Split &split);

/// The simplest plan that takes at most `mostSeconds`: one of `plans`, perhaps with an evener
/// split. Fewer kinds of parallelism count first, then a library schedule, then an evener split,
/// then fewer settings and chunks. Requires that `plans` fit, and that one is fast enough.
Plan simplestOf(const PlanMaker &maker, llvm::ArrayRef<Plan> plans, double mostSeconds);

} // namespace schedc::planner
