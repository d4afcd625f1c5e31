// Builds a draft from nothing: whenever a rank is free, it runs the most urgent action it may.
#pragma once

#include "tuner/search/Random.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

/// The few numbers that decide a list schedule, each in [0, 1].
struct Policy {
  enum Trait : uint8_t {
    /// How many microbatches the first stage may have in flight, and how that falls to the last.
    Depth,
    LastDepth,
    /// How much sooner a backward is due than a forward.
    BackwardBias,
    /// How much sooner an older microbatch is due.
    Seniority,
    /// How much of a W must fit before the next arrival, for it to run.
    Patience,
    /// How slowly microbatches enter.
    Pace,
    /// The share of the microbatches whose backward is whole, where that is cheaper.
    Wholeness,
    TraitCount,
  };

  static Policy drawn(Random &random);
  Policy mutated(Random &random) const;

  std::array<double, TraitCount> traits;
};

/// The draft is sound, and fits the search's room.
Draft listSchedule(const SearchSpace &space, const Policy &policy);

} // namespace schedc::search
