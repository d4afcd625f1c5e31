#include "tuner/search/Searcher.h"

#include "tuner/search/Periodic.h"
#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::search {
namespace {

constexpr size_t eliteCount = 4;
constexpr int64_t shortestRound = 16;
constexpr int64_t longestRound = 4096;

/// What each rank's peak has beyond its static memory and its activations.
std::vector<double> buffersOf(const Solution &solution, const Costs &costs) {
  std::vector<double> buffers = MemoryModel(solution.source.schedule(), costs).peaks();
  for (auto &&[size, rank] : llvm::zip(buffers, solution.figures.ranks))
    size = rank.peakMemory - size;
  return buffers;
}

double logUniform(Random &random, double low, double high) {
  return low * std::pow(high / low, random.fraction());
}

} // namespace

Searcher::Searcher(const TuningProblem &problem, llvm::ArrayRef<Solution> known, double lowerBound,
                   uint64_t seed)
    : space(problem), lowerBound(lowerBound), random(seed) {
  for (const Solution &solution : known) {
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
                                           logUniform(random, 0.5, 2));
  const int64_t turn = rounds++ % 6;
  if (turn < 2) {
    space.reserve(buffers);
    return annealNewDraft(turn == 0 ? bestListSchedule(length / 2) : bestPeriodic(length / 4),
                          length / 2);
  }
  const auto index = static_cast<size_t>(std::pow(random.fraction(), 3) * elites.size());
  anneal(elites[isPromising(elites[index].value, length) ? index : 0], length);
}

/// Whether `length` sweeps might take a draft from `value` past the best.
bool Searcher::isPromising(double value, int64_t length) const {
  const double sweepsForAStage = static_cast<double>(length) / space.shape.stages();
  return value - lowerBound <= (1.5 + sweepsForAStage) * (best - lowerBound);
}

Searcher::Scored Searcher::score(Draft draft) const {
  const double value = Sweeper(space, draft).value();
  return {std::move(draft), value};
}

/// Climbs among the policies of list scheduling, from the best one so far or from a new one.
Searcher::Scored Searcher::bestListSchedule(int64_t length) {
  if (random.chance(0.3) || space.problem.costs.hasMessages())
    policyValue = Costs::unlimited; // With messages the room has changed since.
  Scored result;
  for (int64_t tried = 0; tried < length && !meets(result.value, lowerBound) && spendPass();
       ++tried) {
    const bool draws = policyValue == Costs::unlimited || random.chance(0.3);
    const Policy next = draws ? Policy::drawn(random) : policy.mutated(random);
    Scored scored = score(listSchedule(space, next));
    if (scored.value <= policyValue) {
      policy = next;
      policyValue = scored.value;
    }
    if (scored.value < result.value)
      result = std::move(scored);
  }
  return result;
}

Searcher::Scored Searcher::bestPeriodic(int64_t length) {
  Scored result;
  for (int64_t tried = 0; tried < length && spendPass(); ++tried)
    if (std::optional<Draft> draft = periodicDraft(space, random))
      if (Scored scored = score(std::move(*draft)); scored.value < result.value)
        result = std::move(scored);
  return result;
}

/// Gives a new draft a chance before it has to compete.
void Searcher::annealNewDraft(Scored fresh, int64_t length) {
  if (fresh.draft.empty() || !isPromising(fresh.value, length))
    return;
  if (space.problem.costs.hasMessages()) { // Its buffers are not known yet.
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
  // A sweep knows links and buffers only roughly, so the simulator should have its say often.
  if (space.problem.costs.hasMessages())
    length = static_cast<int64_t>(logUniform(random, 4, static_cast<double>(length)));
  // Much heat undoes a draft, and only a long round can mend that.
  const double mostHeat =
      std::clamp(static_cast<double>(length) / space.shape.stages() / 30, 0.15, 1.5);
  const double hottest = space.typicalTime * logUniform(random, 0.01, mostHeat);
  const double coolest = space.typicalTime * 0.003;
  const double margin = space.typicalTime * logUniform(random, 0.5, 30);
  Sweeper sweeper(space, start.draft);
  Scored lowest{std::move(start.draft), sweeper.value()};
  for (int64_t done = 0; done < length && !meets(lowest.value, lowerBound) && spendPass(); ++done) {
    const double progress = static_cast<double>(done) / static_cast<double>(length);
    sweeper.sweep({hottest > 0 ? hottest * std::pow(coolest / hottest, progress) : 0, margin},
                  random);
    if (meets(sweeper.value(), lowest.value)) {
      lowest.value = sweeper.value();
      sweeper.copyTo(lowest.draft);
    }
  }
  if (std::optional<Elite> elite = assess(lowest)) {
    // It takes the place of the draft that it came from, so that one family cannot fill the list.
    if (meets(elite->value, start.value))
      std::erase_if(elites, [&](const Elite &elite) { return elite.value == start.value; });
    admit(std::move(*elite));
  }
}

/// Nothing if it does not fit. Without messages a sweep is exact, and only a record is judged.
std::optional<Searcher::Elite> Searcher::assess(const Scored &candidate) {
  const Costs &costs = space.problem.costs;
  if (!costs.hasMessages() && meets(best, candidate.value))
    return Elite{candidate, buffers};
  Solution solution = orAbandon(judge(scheduleOf(candidate.draft, space.shape), space.problem));
  if (costs.hasMessages())
    buffers = buffersOf(solution, costs);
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
