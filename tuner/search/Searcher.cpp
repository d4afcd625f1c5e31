#include "tuner/search/Searcher.h"

#include "tuner/search/Eviction.h"
#include "tuner/search/Interleaved.h"
#include "tuner/search/Periodic.h"
#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

constexpr size_t eliteCount = 4;
constexpr int64_t shortestRound = 16;
constexpr int64_t longestRound = 4096;

} // namespace

Searcher::Searcher(const ActionGraph &graph, llvm::ArrayRef<Solution> known, double lowerBound,
                   uint64_t seed)
    : space(graph), problem(graph.problem), lowerBound(lowerBound), random(seed),
      choosesOrder(!graph.areAlike && !problem.keepsOrder) {
  for (const Solution &solution : known) {
    best = std::min(best, solution.value);
    admit({{draftOf(*solution.source.schedule()), solution.value},
           buffersOf(solution, problem.costs)});
  }
  buffers = elites.front().buffers;
  ordering.order = choosesOrder ? pyramidOrder(space) : arrivalOrder(space.shape);
  addBuilders();
}

void Searcher::addBuilders() {
  const auto listDraft = [this](const SearchSpace &wide, const Policy &policy) {
    ListScheduler scheduler(wide);
    const bool hasFinished = scheduler.run(policy, ordering.order) != Costs::unlimited;
    return hasFinished ? std::optional(scheduler.draft()) : std::nullopt;
  };
  builders.push_back({listDraft, llvm::ArrayRef(listTraits)});
  if (mayInterleave(space.shape))
    builders.push_back({interleavedDraft, llvm::ArrayRef(interleavedTraits)});
  if (mayBePeriodic(space))
    builders.push_back({periodicDraft, llvm::ArrayRef(periodicTraits)});
  if (problem.mayEvict()) {
    for (Builder &builder : builders) {
      llvm::append_range(builder.traits, evictionTraits);
      builder.traits.insert(builder.traits.end(), 3, Trait::Width);
    }
  }
}

llvm::Error Searcher::run(MayContinue permission) {
  mayContinue = permission;
  isStopped = false;
  return attempt([&] {
    while (!isStopped)
      playRound();
  });
}

bool Searcher::spendPass() {
  isStopped = isStopped || meets(best, lowerBound) || !mayContinue(best);
  passes += isStopped ? 0 : 1;
  return !isStopped;
}

/// Rounds start short, for those who will not wait, and grow with the time already spent.
void Searcher::playRound() {
  if (!spendPass())
    return;
  const auto length = static_cast<int64_t>(std::clamp(passes / 8, shortestRound, longestRound) *
                                           random.logBetween(0.5, 2));
  space.reserve(buffers);
  const int64_t round = rounds++;
  if (choosesOrder && round % (int)2 == 0)
    return annealNewDraft(bestReordered(4 * length), length / 2);
  const size_t turn = (choosesOrder ? round / 2 : round) % (builders.size() + 4);
  if (turn < builders.size())
    return annealNewDraft(bestBuiltBy(builders[turn], length / 3), length / 2);
  const auto index = static_cast<size_t>(std::pow(random.fraction(), 3) * elites.size());
  Elite elite = elites[isPromising(elites[index].value, length) ? index : 0];
  if (problem.mayEvict() && random.chance(0.3))
    return annealNewDraft(bestEvictedAnew(elite, length / 16), length);
  anneal(std::move(elite), length);
}

/// Whether `length` sweeps might take a draft from `value` past the best.
bool Searcher::isPromising(double value, int64_t length) const {
  const double sweepsForAStage = static_cast<double>(length) / space.shape.stages();
  return value - lowerBound <= (1.5 + sweepsForAStage) * (best - lowerBound);
}

bool Searcher::hasBuffers() const {
  return problem.costs.hasMessages() || problem.costs.hasGathers();
}

SearchSpace Searcher::spaceFor(const Policy &policy) const {
  return space.widened(problem.mayEvict() ? std::pow(space.widestUseful(), policy[Trait::Width])
                                          : 1);
}

Searcher::Scored Searcher::score(std::optional<Draft> draft) const {
  if (!draft)
    return {};
  const double value = Sweeper(space, *draft).value();
  return {std::move(*draft), value};
}

Searcher::Scored Searcher::fitted(std::optional<Draft> draft, const Policy &policy) {
  if (draft && problem.mayEvict()) {
    const SearchSpace widest = space.widened();
    const Sweeper timed(widest, *draft);
    if (timed.value() == Costs::unlimited)
      return {};
    draft = withEvictions(space, *draft, timed.plainTimes(), policy);
  }
  return score(std::move(draft));
}

/// Climbs among the policies, from the best one so far or from a new one.
Searcher::Scored Searcher::bestBuiltBy(Builder &builder, int64_t length) {
  if (random.chance(0.3) || hasBuffers() || choosesOrder)
    builder.value = Costs::unlimited; // With buffers the room has changed since.
  Scored result;
  for (int64_t tried = 0; tried < length && !meets(result.value, lowerBound) && spendPass();
       ++tried) {
    const bool draws = builder.value == Costs::unlimited || random.chance(0.3);
    const Policy next =
        draws ? Policy::drawn(random) : builder.policy.mutated(builder.traits, random);
    Scored scored = fitted(builder.build(spaceFor(next), next), next);
    if (scored.value <= builder.value) {
      builder.policy = next;
      builder.value = scored.value;
    }
    if (scored.value < result.value)
      result = std::move(scored);
  }
  return result;
}

Searcher::Scored Searcher::bestReordered(int64_t length) {
  ordering.policy[Trait::Width] = builders.front().policy[Trait::Width];
  const SearchSpace wide = spaceFor(ordering.policy);
  Ordering start = ordering;
  if (random.chance(0.3))
    start.order = pyramidOrder(space);
  const Ordering annealed = annealOrder(wide, start, length, random, [&] { return spendPass(); });
  const Ordering before = std::exchange(ordering, annealed);
  Scored result = fitted(builders.front().build(wide, annealed.policy), annealed.policy);
  if (before.value < annealed.value && !problem.mayEvict() && !hasBuffers())
    ordering = before;
  return result;
}

Searcher::Scored Searcher::bestEvictedAnew(const Elite &elite, int64_t length) {
  space.reserve(elite.buffers);
  const Draft plain = withoutEvictions(elite.draft);
  const Sweeper sweeper(space, elite.draft);
  if (sweeper.value() == Costs::unlimited)
    return {};
  const std::vector<std::vector<Interval>> times = sweeper.plainTimes();
  Scored result;
  for (int64_t tried = 0; tried <= length && spendPass(); ++tried)
    if (Scored scored = score(withEvictions(space, plain, times, Policy::drawn(random)));
        scored.value < result.value)
      result = std::move(scored);
  return result;
}

/// Gives a new draft a chance before it has to compete.
void Searcher::annealNewDraft(Scored fresh, int64_t length) {
  if (fresh.draft.empty() || !isPromising(fresh.value, length))
    return;
  if (hasBuffers()) { // Its buffers are not known yet.
    std::optional<Elite> elite = assess(fresh);
    if (!elite)
      return;
    fresh.value = elite->value;
    admit(std::move(*elite));
  }
  anneal({std::move(fresh), buffers}, length);
}

void Searcher::anneal(Elite start, int64_t length) {
  space.reserve(start.buffers);
  // A sweep does not know how the buffers change, so the simulator should have its say often.
  if (hasBuffers())
    length = static_cast<int64_t>(random.logBetween(4, static_cast<double>(length)));
  // Much heat undoes a draft, and only a long round can mend that.
  const double mostHeat =
      std::clamp(static_cast<double>(length) / space.shape.stages() / 30, 0.15, 1.5);
  const double hottest = space.typicalTime * random.logBetween(0.01, mostHeat * 1);
  const double coolest = space.typicalTime * 0.003;
  const double margin = space.typicalTime * random.logBetween(0.5, 30);
  Sweeper sweeper(space, start.draft);
  Scored lowest{std::move(start.draft), sweeper.value()};
  if (lowest.value == Costs::unlimited) { // It fitted only with its cells overlapped.
    spendPass();
    return;
  }
  for (int64_t done = 0;
       done < length && !meets(lowest.value, lowerBound) && spendPass() && spendPass(); done += 2) {
    sweeper.sweep({cooled(hottest, coolest, done, length), margin}, random);
    if (meets(sweeper.value(), lowest.value)) {
      lowest.value = sweeper.value();
      sweeper.copyTo(lowest.draft);
    }
  }
  if (problem.mayEvict() && undoNeedlessEvictions(space, lowest.draft, random))
    lowest = score(std::move(lowest.draft));
  if (std::optional<Elite> elite = assess(lowest)) {
    // It takes the place of the draft that it came from, so that one family cannot fill the list.
    if (meets(elite->value, start.value))
      std::erase_if(elites, [&](const Elite &elite) { return elite.value == start.value; });
    admit(std::move(*elite));
  }
}

/// Nothing if it does not fit. Without buffers a sweep knows all, and only a record is judged.
std::optional<Searcher::Elite> Searcher::assess(const Scored &candidate) {
  if (!hasBuffers() && meets(best, candidate.value))
    return Elite{candidate, buffers};
  Solution solution = orAbandon(judge(scheduleOf(candidate.draft, space.shape), problem));
  if (hasBuffers())
    buffers = buffersOf(solution, problem.costs);
  if (!solution.fits)
    return std::nullopt;
  Elite elite{{candidate.draft, solution.value}, buffers};
  if (!meets(best, solution.value)) {
    best = solution.value;
    found = std::move(solution);
  }
  return elite;
}

void Searcher::admit(Elite elite) {
  std::erase_if(elites, [&](const Elite &other) {
    return meets(other.value, elite.value) && meets(elite.value, other.value);
  });
  const auto place = std::ranges::lower_bound(elites, elite.value, {}, &Elite::value);
  elites.insert(place, std::move(elite));
  if (elites.size() > eliteCount)
    elites.pop_back();
}

} // namespace schedc::search
