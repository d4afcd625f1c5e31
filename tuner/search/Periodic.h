// Builds a draft by repeating one microbatch's timetable at a fixed period.
//
// When memory is short, a greedy schedule fills it with microbatches that then wait for each
// other. One that admits them at a steady rate holds each for little more than its own trip.
#pragma once

#include "tuner/search/Random.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

/// A random timetable at about the shortest period that fits the search's room. It is sound.
std::optional<Draft> periodicDraft(const SearchSpace &space, Random &random);

} // namespace schedc::search
