// The first round of planning: one quick simulation of each promising layout and schedule.
#pragma once

#include "planner/search/PlanMaker.h"

namespace schedc::planner {

/// A plan may need this many times the memory limit, and still be worth a mention.
inline constexpr double nearMissFactor = 1.25;
/// A candidate this much slower than another may yet catch up, with a better split or order.
inline constexpr double closeFactor = 1.03;

/// In single precision, so that memory decides between steps that are equal on paper.
inline std::pair<float, double> rankingKey(double seconds, double peakMemory) {
  return {static_cast<float>(seconds), peakMemory};
}

struct Candidate {
  const PricedLayout *priced;
  Pattern pattern;
  double seconds = 0;
  double peakMemory = 0;
  /// Empty if the figures are only optimistic guesses.
  Split split = {};
};

struct Screening {
  /// Simulated, and fastest first.
  std::vector<Candidate> fitting;
  /// Those that need a little too much memory, the nearest first.
  std::vector<Candidate> misses;
};

/// What the average rank needs under the leanest of schedules.
double leastMemory(const Training &training, const PricedLayout &priced);

/// Simulates candidates in the order of an optimistic guess, until the rest can neither be among
/// the `rows` best nor be close to the best.
Screening screen(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts, int rows);

/// Candidates that do not fit, but might take less than `seconds` with the evictions that the
/// options allow. The cost of those is a guess. The fastest come first.
std::vector<Candidate> screenForEvictions(const PlanMaker &maker,
                                          llvm::ArrayRef<PricedLayout> layouts, double seconds);

} // namespace schedc::planner
