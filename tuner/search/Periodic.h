// Builds a draft by repeating one microbatch's timetable at a fixed period.
//
// When memory is short, a greedy schedule fills it with microbatches that then wait for each
// other. One that admits them at a steady rate holds each for little more than its own trip.
#pragma once

#include "tuner/search/Policy.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

inline constexpr std::array periodicTraits = {Trait::Rigidity, Trait::Slack, Trait::Period,
                                              Trait::Wholeness};

/// Every microbatch must cost the same, and go the same way.
inline bool mayBePeriodic(const SearchSpace &space) {
  return space.graph.areAlike && space.shape.copies.empty() && space.shape.slices == 1;
}

/// A timetable at about the shortest period that fits the search's room.
std::optional<Draft> periodicDraft(const SearchSpace &space, const Policy &policy);

} // namespace schedc::search
