// Finds the split under which a schedule runs fastest.
#pragma once

#include "planner/search/BalanceSplit.h"
#include "planner/search/Forecast.h"

namespace schedc::planner {

/// Where a cut may fall. The value is the number of halves that move together.
enum class Grain : uint8_t { HalfLayers = 1, Layers = 2 };

struct SplitGoal {
  Grain grain = Grain::Layers;
  double memoryLimit = Costs::unlimited;
  /// About how many actions the search may simulate.
  int64_t effort = 30'000'000;
  /// A split to try besides the even one and the balanced one.
  std::optional<Split> start = {};
};

struct FoundSplit {
  Split split;
  /// Every other split was tried or ruled out.
  bool isBest = false;
};

/// The fastest split that fits, or failing that the one that overflows least. It is never worse
/// than the even split or the balanced one. Requires `checkStageCount`.
FoundSplit searchSplit(const Workload &workload, const Forecaster &forecaster,
                       const SplitGoal &goal);

} // namespace schedc::planner
