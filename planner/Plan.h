// Searches layouts, schedules and splits for a fast and simple step that fits.
#pragma once

#include "planner/Estimate.h"
#include "planner/pricing/Profile.h"
#include "planner/recut/SplitModel.h"
#include "planner/search/Layouts.h"
#include "planner/search/Margin.h"
#include "planner/search/SearchSplit.h"

#include <atomic>
#include <functional>

namespace schedc::planner {

struct Plan {
  Layout layout;
  std::string scheduleName;
  Forecaster::SourceRef source;
  Split split;
  Estimate estimate;
  /// Within `memoryLimit`.
  bool fits = true;
  double memoryLimit = Costs::unlimited;
  /// What the estimate's costs follow from.
  SplitModel model = {};

  int chunks() const { return split.stages() / layout.pipeline; }
  double seconds() const { return estimate.stepSeconds; }
  /// Whether its schedule recomputes or offloads activations, which PyTorch's CSV cannot hold.
  bool evicts() const {
    return source->schedule().uses(Pass::Recompute) || source->schedule().uses(Pass::Offload);
  }
};

/// Estimates these choices. `source` must have the split's stages. Without `memoryLimit`, the plan
/// may take all of a GPU's usable memory.
llvm::Expected<Plan> planOf(const Training &training, const PricedLayout &priced,
                            std::string scheduleName, Forecaster::SourceRef source, Split split,
                            std::optional<double> memoryLimit = {});

/// The winner may take this much longer than the fastest plan, if it is simpler.
inline constexpr double simplicityTolerance = 0.01;

struct PlanProgress {
  double seconds;
  /// Such as "tuning".
  llvm::StringRef activity;
  /// Pairs of a layout and a schedule, so far.
  int simulated;
};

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
  /// Without one, the winner is for schedc's runtime, and the other two get a plan each.
  std::optional<Trainer> trainer = {};
  Margin margin = {};
  /// Whether the tuner may use those recipes. For Megatron-LM, offloading is by module.
  bool mayRecompute = false;
  bool mayOffload = false;
  /// Called on the calling thread, about ten times a second.
  std::function<void(const PlanProgress &)> onProgress = {};
  /// Once this is set, by any thread or a signal handler, the search ends with an error.
  const std::atomic<bool> *stop = nullptr;
};

struct Planning {
  /// As in `PlanOptions`.
  std::optional<Trainer> trainer;
  /// The winner, then the best plan of each of the next layouts, fastest first.
  std::vector<Plan> ranked;
  /// The fastest plan, if the winner is a simpler one.
  std::optional<Plan> passedOver;
  /// Plans that would beat one of those, but need a little too much memory; the nearest first.
  std::vector<Plan> nearMisses;
  /// The winner's layout under the usual one-chunk schedule: split evenly, and split well.
  Plan evenBaseline;
  Plan balancedBaseline;
  /// The winner, if it is in whole layers and would gain from cuts within them.
  std::optional<Plan> inHalfLayers;
  /// With `PlanOptions::trainer`, these are the winner or empty. Otherwise the first is the winner
  /// as torchtitan would run it or, if that is refused or too large, its best that fits if any
  /// does. The second is the best for Megatron-LM, if any fits.
  std::optional<Plan> forTorchtitan;
  std::optional<Plan> forMegatron;
  /// `forTorchtitan` with the winner's cut experts, if it has any, which torchtitan 0.2 can run.
  std::optional<Plan> forOldTorchtitan;
  int layouts = 0;
  /// Pairs of a layout and a schedule.
  int simulated = 0;

  const Plan &winner() const { return ranked.front(); }
  /// The winner's throughput over the even baseline's, less one.
  double gain() const { return evenBaseline.seconds() / winner().seconds() - 1; }
};

/// Refuses with `memory` if nothing fits, and says what would. Its effort is counted in work and
/// not in time, so the same input always gives the same plans.
llvm::Expected<Planning> plan(const Training &training, const PlanOptions &options);

/// "tp 8, cp 1, pp 4, dp 2, micro-batch 1, recompute none, sharding zero1, zbv with 2 chunks".
std::string describe(const Training &training, const Plan &plan);

} // namespace schedc::planner
