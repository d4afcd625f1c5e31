// Chooses the order in which unequal microbatches enter the pipeline.
#pragma once

#include "tuner/search/Builders.h"

namespace schedc::search {

/// What decides a list schedule, and its objective.
struct Ordering {
  Order order;
  Policy policy;
  double value = Costs::unlimited;
};

/// The small sequences stand at both ends, where they fill and drain the pipeline quickly, and
/// neighbours differ little.
Order pyramidOrder(const SearchSpace &space);

/// Anneals the order and the policy, for `length` list schedules or until `spendPass` says no.
Ordering annealOrder(const SearchSpace &space, Ordering start, int64_t length, Random &random,
                     SpendPass spendPass);

} // namespace schedc::search
