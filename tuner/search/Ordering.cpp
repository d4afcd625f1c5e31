#include "tuner/search/Ordering.h"

#include <cmath>

namespace schedc::search {
namespace {

/// Moves one sequence to another place, or swaps two.
void shuffleALittle(Order &order, Random &random) {
  const auto count = static_cast<int>(order.size());
  const int one = random.below(count);
  const int other = (one + 1 + random.below(count - 1)) % count;
  const auto first = order.begin() + std::min(one, other);
  const auto last = order.begin() + std::max(one, other);
  switch (random.below(4)) {
  case 0:
    std::rotate(first, first + 1, last + 1);
    break;
  case 1:
    std::rotate(first, last, last + 1);
    break;
  default:
    std::iter_swap(first, last);
  }
}

} // namespace

Order pyramidOrder(const SearchSpace &space) {
  const Shape &shape = space.shape;
  Order bySize = arrivalOrder(shape);
  std::vector<double> times(bySize.size());
  for (int stage = 0; stage < shape.stages(); ++stage)
    for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch)
      times[microbatch / shape.slices] += space.graph.timeOf({stage, Pass::Forward, microbatch});
  std::ranges::stable_sort(bySize, {}, [&](int sequence) { return times[sequence]; });
  Order order(bySize.size());
  for (size_t index = 0; index < bySize.size(); ++index)
    order[index % 2 == 0 ? index / 2 : order.size() - 1 - index / 2] = bySize[index];
  return order;
}

Ordering annealOrder(const SearchSpace &space, Ordering start, int64_t length, Random &random,
                     SpendPass spendPass) {
  // The share of the steps that change the policy, and not the order.
  constexpr double policyShare = 0.2;
  // Temperatures, in the time that the busiest rank spends on a microbatch.
  constexpr double leastStartingHeat = 0.01;
  constexpr double mostStartingHeat = 0.15;
  constexpr double coolest = 0.004;
  const double hottest = random.logBetween(leastStartingHeat, mostStartingHeat);
  ListScheduler scheduler(space);
  start.value = scheduler.run(start.policy, start.order);
  Ordering best = start;
  Ordering current = start;
  Ordering next;
  for (int64_t done = 0; done < length && spendPass(); ++done) {
    next = current;
    if (next.order.size() < 2 || random.chance(policyShare))
      next.policy = next.policy.mutated(listTraits, random);
    else
      shuffleALittle(next.order, random);
    next.value = scheduler.run(next.policy, next.order);
    const double temperature = space.busiest * cooled(hottest, coolest, done, length);
    if (next.value <= current.value - temperature * std::log(1 - random.fraction()))
      std::swap(current, next);
    if (current.value < best.value)
      best = current;
  }
  return best;
}

} // namespace schedc::search
