// The first round of planning: one quick simulation of each promising layout and schedule.
#pragma once

#include "planner/Catalogue.h"

namespace schedc::planner {

/// A plan may need this many times the memory limit, and still be worth a better split or a
/// mention.
inline constexpr double nearMissFactor = 1.25;

/// In single precision, so that memory decides between steps that are equal on paper.
inline std::pair<float, double> rankingKey(double seconds, double peakMemory) {
  return {static_cast<float>(seconds), peakMemory};
}

struct Candidate {
  const PricedLayout *priced;
  Pattern pattern;
  bool suitsMegatron = false;
  /// With the balanced split.
  double seconds = 0;
  double peakMemory = 0;
};

/// What the average rank needs under the leanest of schedules.
double leastMemory(const Training &training, const PricedLayout &priced);

/// Simulates candidates in the order of an optimistic guess, until the rest cannot be among the
/// `rows` best layouts or be the best for Megatron-LM. Returns them fastest first.
std::vector<Candidate> screen(const Training &training, llvm::ArrayRef<PricedLayout> layouts,
                              Catalogue &catalogue, int rows);

} // namespace schedc::planner
