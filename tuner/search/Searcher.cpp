#include "tuner/search/Searcher.h"

#include "tuner/search/NeedlessEvictions.h"
#include "tuner/search/Splice.h"
#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

constexpr size_t eliteCount = 4;

// The length of a round, in passes. Rounds start short, for those who will not wait, and grow with
// the passes made, so that the last round never takes most of the budget.
constexpr int64_t shortestRound = 16;
constexpr int64_t longestRound = 4096;
constexpr int passesMadeForEachOfARound = 4;
constexpr double spreadOfRounds = 2;

/// Between two turns of every builder, so many rounds go to the elites.
constexpr size_t eliteRounds = 4;
/// With evictions, this share of them goes to the best builder instead.
constexpr double leaderShare = 0.3;
/// The policies that a builder tries, for each pass of a round. With evictions they matter more
/// than sweeps do, since no move chooses a recipe.
constexpr double policiesForAPass = 1.0 / 3;
constexpr double policiesForAPassWithEvictions = 1;
/// The same for the orders of unequal microbatches, which are cheap to try.
constexpr double ordersForAPass = 2;
/// The share of the searches for an order that begin at the pyramid again.
constexpr double freshOrderShare = 0.3;
/// The share of the elites' rounds that choose the evictions anew, and the tries for each pass.
constexpr double evictAnewShare = 0.3;
constexpr double evictionsForAPass = 1.0 / 16;
/// So many passes come between two searches for needless evictions.
constexpr int passesBetweenUndos = 16;
/// The splices that are tried after annealing, for each of its passes.
constexpr double splicesForAPass = 1.0 / 8;
/// A sweep does not know how the buffers change, so with them some rounds are as short as this.
constexpr double shortestRoundWithBuffers = 4;

// Temperatures and margins, in the time of a typical action. Each round draws its own, since no
// one value suits every problem.
constexpr double coolest = 0.003;
constexpr double leastStartingHeat = 0.01;
constexpr double leastMargin = 0.5;
constexpr double mostMargin = 30;

/// Much heat undoes a draft, and only a long round can mend that.
double mostStartingHeat(double passesForAStage) {
  constexpr double passesToMendAnAction = 75;
  constexpr double inShortRounds = 0.06;
  constexpr double inLongRounds = 1;
  return std::clamp(passesForAStage / passesToMendAnAction, inShortRounds, inLongRounds);
}

int64_t scaled(int64_t length, double factor) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(length) * factor));
}

} // namespace

Searcher::Searcher(const ActionGraph &graph, llvm::ArrayRef<Solution> known, double lowerBound,
                   uint64_t seed)
    : space(graph), problem(graph.problem), lowerBound(lowerBound), random(seed),
      choosesOrder(!graph.areAlike && !problem.keepsOrder),
      ordering{choosesOrder ? pyramidOrder(space) : arrivalOrder(space.shape), {}},
      builders(space, ordering.order, known, random) {
  for (const Solution &solution : known) {
    if (!solution.fits)
      continue;
    best = std::min(best, solution.value);
    admit({{draftOf(*solution.source.schedule()), solution.value},
           buffersOf(solution, problem.costs)});
  }
  buffers = elites.front().buffers;
}

llvm::Error Searcher::run(MayContinue permission) {
  mayContinue = permission;
  isStopped = false;
  return attempt([&] {
    while (spendPass())
      playRound();
  });
}

bool Searcher::spendPass() {
  isStopped = isStopped || meets(best, lowerBound) || !mayContinue(best);
  passes += isStopped ? 0 : 1;
  return !isStopped;
}

/// Every other round seeks an order of the microbatches, if there is one to choose.
void Searcher::playRound() {
  const int64_t length =
      scaled(std::clamp<int64_t>(passes / passesMadeForEachOfARound, shortestRound, longestRound),
             random.logBetween(1 / spreadOfRounds, spreadOfRounds));
  space.reserve(buffers);
  const int64_t round = rounds++;
  if (choosesOrder && round % 2 == 0)
    return reorder(length);
  const size_t turn = (choosesOrder ? round / 2 : round) % (builders.size() + eliteRounds);
  if (turn < builders.size())
    build(turn, length);
  else if (problem.mayEvict() && random.chance(leaderShare))
    build(builders.leader(), length);
  else
    improveAnElite(length);
}

void Searcher::build(size_t builder, int64_t length) {
  if (hasBuffers() || choosesOrder)
    builders.forgetValues();
  const int64_t policies =
      scaled(length, problem.mayEvict() ? policiesForAPassWithEvictions : policiesForAPass);
  annealNewDraft(builders.climb(builder, policies, lowerBound, [&] { return spendPass(); }),
                 length / 2);
}

void Searcher::reorder(int64_t length) {
  Ordering start = ordering;
  if (random.chance(freshOrderShare))
    start.order = pyramidOrder(space);
  const Ordering before = std::exchange(ordering, annealOrder(builders.spaceForLists(), start,
                                                              scaled(length, ordersForAPass),
                                                              random, [&] { return spendPass(); }));
  Scored fresh = builders.listScheduleFor(ordering.policy);
  // With evictions or buffers the room has changed since, so the two values do not compare.
  if (before.value < ordering.value && !problem.mayEvict() && !hasBuffers())
    ordering = before;
  annealNewDraft(std::move(fresh), length / 2);
}

/// The cube favours the best.
void Searcher::improveAnElite(int64_t length) {
  const auto index = static_cast<size_t>(std::pow(random.fraction(), 3) * elites.size());
  Elite elite = elites[isPromising(elites[index].value, length) ? index : 0];
  if (!problem.mayEvict() || !random.chance(evictAnewShare))
    return anneal(std::move(elite), length);
  space.reserve(elite.buffers);
  annealNewDraft(builders.evictAnew(elite.draft, scaled(length, evictionsForAPass),
                                    [&] { return spendPass(); }),
                 length);
}

/// Whether `length` passes might take a draft from `value` past the best.
bool Searcher::isPromising(double value, int64_t length) const {
  constexpr double gapAlwaysTried = 1.5; // As a multiple of the best one's gap to the bound.
  const double passesForAStage = static_cast<double>(length) / space.shape.stages();
  return value - lowerBound <= (gapAlwaysTried + passesForAStage) * (best - lowerBound);
}

bool Searcher::hasBuffers() const {
  return problem.costs.hasMessages() || problem.costs.hasGathers();
}

/// Gives a new draft a chance before it has to compete.
void Searcher::annealNewDraft(Scored fresh, int64_t length) {
  if (fresh.value == Costs::unlimited || !isPromising(fresh.value, length))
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
  if (hasBuffers())
    length = static_cast<int64_t>(
        random.logBetween(shortestRoundWithBuffers, static_cast<double>(length)));
  Scored lowest = sweepFrom(std::move(start.draft), length);
  if (lowest.value == Costs::unlimited) // It fitted only with its cells overlapped.
    return;
  if (maySplice(space) && !meets(lowest.value, lowerBound))
    lowest = spliceInto(std::move(lowest), length);
  if (std::optional<Elite> elite = assess(lowest)) {
    // It takes the place of the draft that it came from, so that one family cannot fill the list.
    if (meets(elite->value, start.value))
      std::erase_if(elites, [&](const Elite &elite) { return elite.value == start.value; });
    admit(std::move(*elite));
  }
}

/// The best draft that `length` passes come by, as they cool. A sweep is two passes.
Scored Searcher::sweepFrom(Draft draft, int64_t length) {
  const double passesForAStage = static_cast<double>(length) / space.shape.stages();
  const double hottest = random.logBetween(leastStartingHeat, mostStartingHeat(passesForAStage));
  const double margin = space.typicalTime * random.logBetween(leastMargin, mostMargin);
  std::optional<Sweeper> sweeper(std::in_place, space, draft);
  Scored lowest{draft, sweeper->value()};
  if (lowest.value == Costs::unlimited)
    return lowest;
  for (int64_t done = 0;
       done < length && !meets(lowest.value, lowerBound) && spendPass() && spendPass(); done += 2) {
    sweeper->sweep({space.typicalTime * cooled(hottest, coolest, done, length), margin}, random);
    if (problem.mayEvict() && (done + 2) % passesBetweenUndos == 0) {
      sweeper->copyTo(draft);
      if (undoNeedlessEvictions(space, draft, random))
        sweeper.emplace(space, draft);
    }
    if (meets(sweeper->value(), lowest.value)) {
      lowest.value = sweeper->value();
      sweeper->copyTo(lowest.draft);
    }
  }
  if (problem.mayEvict() && undoNeedlessEvictions(space, lowest.draft, random))
    lowest.value = Sweeper(space, lowest.draft).value();
  return lowest;
}

/// The elites are the donors. Timing each is not worth it for fewer tries than there are of them.
Scored Searcher::spliceInto(Scored host, int64_t length) {
  const int64_t tries = scaled(length, splicesForAPass);
  if (tries <= std::ssize(elites) || !spendPass())
    return host;
  std::vector<Draft> donors(elites.size());
  std::ranges::transform(elites, donors.begin(), &Elite::draft);
  return withSplices(space, std::move(host.draft), std::move(donors), tries, random,
                     [&] { return spendPass(); });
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
