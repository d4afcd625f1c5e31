// Searches layouts, schedules and splits for the fastest step that fits.
#pragma once

#include "planner/Estimate.h"
#include "planner/Layouts.h"
#include "planner/Profile.h"
#include "planner/SearchSplit.h"
#include "planner/SplitModel.h"

namespace schedc::planner {

struct Plan {
  Layout layout;
  std::string scheduleName;
  Forecaster::SourceRef source;
  Split split;
  Estimate estimate;
  bool fits = true;
  /// What the estimate's costs follow from.
  SplitModel model = {};

  int chunks() const { return split.stages() / layout.pipeline; }
  double seconds() const { return estimate.stepSeconds; }
};

/// Estimates these choices. `source` must have the split's stages.
llvm::Expected<Plan> planOf(const Training &training, const PricedLayout &priced,
                            std::string scheduleName, Forecaster::SourceRef source, Split split);

struct PlanOptions {
  Fixed fixed = {};
  std::optional<int> chunks = {};
  Grain grain = Grain::Layers;
  /// Requires that `fixed` has all that the profile's times depend on.
  std::optional<Profile> profile = {};
  /// How many layouts to rank.
  int rows = 10;
  /// Whether the tuner may reorder the best few.
  bool tunes = true;
};

struct Planning {
  /// The best plan of each of the best layouts, fastest first. There is at least one.
  std::vector<Plan> ranked;
  /// Plans that would beat one of those, but need a little too much memory; the nearest first.
  std::vector<Plan> nearMisses;
  /// The winner's layout under the usual one-chunk schedule: split evenly, and split well.
  Plan evenBaseline;
  Plan balancedBaseline;
  /// The winner, if it is in whole layers and would gain from cuts within them.
  std::optional<Plan> inHalfLayers;
  /// The winner as torchtitan would run it: in whole layers, under FSDP. If torchtitan refuses
  /// that layout, the best that it takes, provided that one fits.
  Plan forTorchtitan;
  /// The best that Megatron-LM can run: whole layers, a usual schedule, no FSDP. None may fit.
  std::optional<Plan> forMegatron;
  int layouts = 0;
  /// Pairs of a layout and a schedule.
  int simulated = 0;

  const Plan &winner() const { return ranked.front(); }
  /// The winner's throughput over the even baseline's, less one.
  double gain() const { return evenBaseline.seconds() / winner().seconds() - 1; }
};

/// Refuses with `memory` if nothing fits. Its effort is counted in work and not in time, so the
/// same input always gives the same plans.
llvm::Expected<Planning> plan(const Training &training, const PlanOptions &options);

/// "tp 8, cp 1, pp 4, dp 2, micro-batch 1, recompute none, sharding zero1, zbv with 2 chunks".
std::string describe(const Training &training, const Plan &plan);

} // namespace schedc::planner
