// One whole search: for one trainer, among given layouts, within one memory limit.
#pragma once

#include "planner/search/Screen.h"

namespace schedc::planner {

struct Ranking {
  /// As in `Planning`, but empty if nothing fits.
  std::vector<Plan> plans;
  std::optional<Plan> passedOver = {};
  /// It refers to the layouts that were searched.
  Screening screening = {};
};

struct RankingGoal {
  int rows = 1;
  /// Whether the tuner may reorder plans, and evict as the options allow.
  bool tunes = false;
};

Ranking rank(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts, const RankingGoal &goal);

/// `Planning::nearMisses`. Requires that something fits.
std::vector<Plan> nearMissesOf(const PlanMaker &maker, const Ranking &ranking);

} // namespace schedc::planner
