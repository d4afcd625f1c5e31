// Builds drafts for a loop, whose ranks all run forwards and backwards by turns.
#pragma once

#include "tuner/search/Policy.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

inline constexpr std::array groupedTraits = {Trait::Group, Trait::Slope, Trait::Wholeness};
inline constexpr std::array staggeredTraits = {Trait::ForwardStride, Trait::BackwardStride,
                                               Trait::Slope, Trait::Wholeness};

/// Both need a chain that goes round the ranks more than once. Their drafts may pass the room, or
/// deadlock.
bool mayInterleave(const Shape &shape);

/// Groups of microbatches visit the chunks one after the other. Interleaved 1F1B has groups of one
/// microbatch for each rank. Smaller ones need less memory, and groups of half that size still keep
/// the ranks busy between filling and draining. These are as large as the room allows, or smaller.
std::optional<Draft> groupedDraft(const SearchSpace &space, const Policy &policy);

/// Microbatches enter one at a time, at an even pace. Each chunk's activations then come and go
/// evenly too, which a copy lane with no time to spare needs.
std::optional<Draft> staggeredDraft(const SearchSpace &space, const Policy &policy);

} // namespace schedc::search
