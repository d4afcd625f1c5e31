// Builds a draft in which groups of microbatches visit the chunks of a loop in turn.
//
// Interleaved 1F1B has groups of one microbatch for each rank. Smaller ones need less memory, and
// groups of half that size still keep the ranks busy between filling and draining.
#pragma once

#include "tuner/search/Policy.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

inline constexpr std::array interleavedTraits = {Trait::Group, Trait::Slope, Trait::Wholeness};

/// It needs a chain that goes round the ranks more than once.
bool mayInterleave(const Shape &shape);

/// Its groups are as large as the room allows, or smaller. It may still pass the room, or deadlock.
std::optional<Draft> interleavedDraft(const SearchSpace &space, const Policy &policy);

} // namespace schedc::search
