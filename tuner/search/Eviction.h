// Chooses recipes: which activations leave the device, and whether by a copy or to be recomputed.
#pragma once

#include "tuner/search/Policy.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

/// The traits that bear on the recipes that `problem` allows.
std::vector<Trait> evictionTraitsFor(const TuningProblem &problem);

/// Makes a sound draft with no evictions fit the room, if it can. `times` are those of its actions.
///
/// It walks each row as a cache would. When the room runs out, it evicts the activation that is
/// needed last, or runs a W early. An eviction reaches back: the O goes to the first gap on the
/// copy lane after the F, and the L to the last one before the backward.
std::optional<Draft> withEvictions(const SearchSpace &space, const Draft &draft,
                                   llvm::ArrayRef<std::vector<Interval>> times,
                                   const Policy &policy);

} // namespace schedc::search
