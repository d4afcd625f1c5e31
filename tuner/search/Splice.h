// Copies a quick stretch of one draft into another, or to another place in the same.
//
// A round of annealing gains in some parts of the step and loses in others, and what it finds for
// one microbatch it must find again for the next. Splicing keeps the gains, and repeats them.
#pragma once

#include "tuner/search/Builders.h"
#include "tuner/search/Periodic.h"

namespace schedc::search {

/// One microbatch must be able to stand in for another, with the same recipe.
inline bool maySplice(const SearchSpace &space) {
  return mayBePeriodic(space) && !space.problem.mayEvict();
}

/// Tries up to `length` stretches of `draft` itself and of `donors`, and keeps each that makes it
/// no worse. `draft` is sound and fits, and so is the result.
Scored withSplices(const SearchSpace &space, Draft draft, std::vector<Draft> donors, int64_t length,
                   Random &random, SpendPass spendPass);

} // namespace schedc::search
