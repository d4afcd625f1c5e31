// Turns choices into estimated plans, for every round of a search.
#pragma once

#include "planner/Plan.h"

#include <chrono>

namespace schedc::planner {

inline constexpr llvm::StringLiteral tunedScheduleName = "tuned";

/// Layouts share a row of the ranking if they differ only in how they spare memory or hide traffic.
Layout rowOf(Layout layout);

/// Counts a search's work, and tells the caller of it now and then.
class ProgressMeter {
public:
  explicit ProgressMeter(const PlanOptions &options) : options(options) {}

  /// Abandons if the search is to stop.
  void report(llvm::StringRef activity);

  /// Pairs of a layout and a schedule.
  int simulated = 0;

private:
  using Clock = std::chrono::steady_clock;

  const PlanOptions &options;
  const Clock::time_point start = Clock::now();
  Clock::time_point nextReport = start;
};

/// Its functions abandon.
struct PlanMaker {
  const Training &training;
  const PlanOptions &options;
  Trainer trainer;
  double memoryLimit;
  Catalogue &catalogue;
  ProgressMeter &meter;

  Grain grain() const { return abilitiesOf(trainer).cutsLayers ? options.grain : Grain::Layers; }
  bool mayEvict() const {
    return abilitiesOf(trainer).evicts && (options.mayRecompute || options.mayOffload);
  }

  PricedLayout price(const Layout &layout) const;
  /// Leaves out those whose weights are far too large, unless no others are much smaller.
  std::vector<PricedLayout> priceAll(llvm::ArrayRef<Layout> layouts) const;
  /// The schedules that the trainer runs on `layout`, and that its layers can fill.
  std::vector<Pattern> patternsFor(const Layout &layout) const;

  Forecaster forecasterOf(const Layout &layout, Pattern pattern) const;
  Plan complete(const PricedLayout &priced, Pattern pattern, Split split) const;
  /// The order of `plan`, for other layers or another layout of the same shape.
  Plan withOrderOf(const Plan &plan, const PricedLayout &priced, Split split) const;
  /// With the best split that a short search finds.
  Plan refine(const PricedLayout &priced, Pattern pattern, Grain grain,
              std::optional<Split> start = {}) const;
  /// In the tuner's order, if it is worth starting and finds one that fits.
  std::optional<Plan> reorder(const Plan &plan) const;
};

} // namespace schedc::planner
