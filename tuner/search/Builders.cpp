#include "tuner/search/Builders.h"

#include "tuner/search/Eviction.h"
#include "tuner/search/Interleaved.h"
#include "tuner/search/Periodic.h"
#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

/// The share of the climbs that begin afresh, and of the steps that leap to a new policy.
constexpr double restartShare = 0.3;
constexpr double leapShare = 0.3;
/// The share of the steps that keep the order and change the evictions alone.
constexpr double evictionShare = 0.35;
/// The share of the new policies that evict as the best of all does. What suits the copy lane
/// depends on the costs more than on the order.
constexpr double imitationShare = 0.5;
/// The width matters as much as several other traits together.
constexpr int weightOfWidth = 3;

/// A list policy that suits most problems: microbatches enter at about the shortest period.
Policy steadyPolicy() {
  constexpr double steadyPace = 0.6;
  Policy policy;
  policy[Trait::Pace] = steadyPace;
  return policy;
}

Scored score(const SearchSpace &space, std::optional<Draft> draft) {
  if (!draft)
    return {};
  const double value = Sweeper(space, *draft).value();
  return {std::move(*draft), value};
}

} // namespace

Builders::Builders(const SearchSpace &space, const Order &order, llvm::ArrayRef<Solution> known,
                   Random &random)
    : space(space), random(random), evictionTraits(evictionTraitsFor(space.problem)) {
  const auto listDraft = [&order](const SearchSpace &wide, const Policy &policy) {
    ListScheduler scheduler(wide);
    const bool hasFinished = scheduler.run(policy, order) != Costs::unlimited;
    return hasFinished ? std::optional(scheduler.draft()) : std::nullopt;
  };
  builders.push_back({listDraft, llvm::ArrayRef(listTraits), steadyPolicy()});
  if (mayInterleave(space.shape)) {
    builders.push_back({staggeredDraft, llvm::ArrayRef(staggeredTraits)});
    builders.push_back({groupedDraft, llvm::ArrayRef(groupedTraits)});
  }
  if (mayBePeriodic(space))
    builders.push_back({periodicDraft, llvm::ArrayRef(periodicTraits)});
  if (!space.problem.mayEvict())
    return;

  for (Builder &builder : builders) {
    builder.traits.insert(builder.traits.end(), weightOfWidth, Trait::Width);
    builder.traits.insert(builder.traits.end(), {Trait::Outer, Trait::Headstart});
  }
  std::vector<Draft> orders;
  for (const Solution &solution : known)
    orders.push_back(withoutEvictions(draftOf(*solution.source.schedule())));
  const auto knownOrder = [orders = std::move(orders)](const SearchSpace &, const Policy &policy) {
    const auto index = static_cast<size_t>(policy[Trait::Known] * std::ssize(orders));
    return std::optional(orders[std::min(index, orders.size() - 1)]);
  };
  builders.push_back({knownOrder, {Trait::Known}});
}

size_t Builders::leader() const {
  return std::ranges::min_element(builders, {},
                                  [](const Builder &builder) { return builder.best.value; }) -
         builders.begin();
}

void Builders::forgetValues() {
  for (Builder &builder : builders)
    builder.best.value = Costs::unlimited;
}

SearchSpace Builders::spaceFor(const Policy &policy) const {
  return space.widened(
      space.problem.mayEvict() ? std::pow(space.widestUseful(), policy[Trait::Width]) : 1);
}

Policy Builders::drawPolicy() {
  Policy policy = Policy::drawn(random);
  if (const Trial &best = builders[leader()].best;
      !evictionTraits.empty() && best.value != Costs::unlimited && random.chance(imitationShare))
    for (const Trait trait : evictionTraits)
      policy[trait] = best.policy[trait];
  return policy;
}

Scored Builders::climb(size_t index, int64_t length, double goal, SpendPass spendPass) {
  Builder &builder = builders[index];
  Trial current = random.chance(restartShare) ? Trial() : builder.best;
  Scored result;
  for (int64_t tried = 0; tried < length && !meets(result.value, goal) && spendPass(); ++tried) {
    const bool hasStarted = current.value != Costs::unlimited;
    Trial next;
    Scored scored;
    if (hasStarted && !evictionTraits.empty() && random.chance(evictionShare)) {
      next = {current.policy.mutated(evictionTraits, random), 0, current.plain};
      scored = evict(next.plain, next.policy);
    } else {
      next.policy = hasStarted && !random.chance(leapShare)
                        ? current.policy.mutated(builder.traits, random)
                        : std::exchange(builder.firstPolicy, {}).value_or(drawPolicy());
      scored = build(builder, next, current);
    }
    next.value = scored.value;
    if (next.value <= current.value)
      current = std::move(next);
    if (scored.value < result.value)
      result = std::move(scored);
  }
  if (current.value <= builder.best.value)
    builder.best = std::move(current);
  return result;
}

/// Evictions cost time, so an order that is no better than `rival` without them is given up.
Scored Builders::build(const Builder &builder, Trial &trial, const Trial &rival) const {
  std::optional<Draft> draft = builder.build(spaceFor(trial.policy), trial.policy);
  if (!draft || !space.problem.mayEvict())
    return score(space, std::move(draft));
  const SearchSpace widest = space.widened();
  const Sweeper timed(widest, *draft);
  if (timed.value() >= rival.value)
    return {};
  trial.plain = {std::move(*draft), timed.plainTimes()};
  return evict(trial.plain, trial.policy);
}

Scored Builders::evict(const Plain &plain, const Policy &policy) const {
  return score(space, withEvictions(space, plain.draft, plain.times, policy));
}

Scored Builders::evictAnew(const Draft &draft, int64_t length, SpendPass spendPass) {
  const Sweeper timed(space, draft);
  if (timed.value() == Costs::unlimited)
    return {};
  const Plain plain{withoutEvictions(draft), timed.plainTimes()};
  Scored result;
  for (int64_t tried = 0; tried < length && spendPass(); ++tried)
    if (Scored scored = evict(plain, drawPolicy()); scored.value < result.value)
      result = std::move(scored);
  return result;
}

Scored Builders::listScheduleFor(Policy policy) {
  const Builder &builder = builders.front();
  for (const Trait trait : evictionTraits)
    policy[trait] = builder.best.policy[trait];
  policy[Trait::Width] = builder.best.policy[Trait::Width];
  Trial trial{policy};
  return build(builder, trial, {});
}

} // namespace schedc::search
