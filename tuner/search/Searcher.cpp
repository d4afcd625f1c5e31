#include "tuner/search/Searcher.h"

#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::search {
namespace {

constexpr size_t eliteCount = 4;
constexpr int64_t shortestRound = 16;
constexpr int64_t longestRound = 4096;

template <typename T> T orAbandon(llvm::Expected<T> result) {
  if (!result)
    abandon(diagnosticOf(result.takeError()));
  return std::move(*result);
}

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
    : model(problem), lowerBound(lowerBound), random(seed) {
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
  const auto length = static_cast<int64_t>(std::clamp(passes / 8, shortestRound, longestRound) *
                                           logUniform(random, 0.5, 2));
  if (rounds++ % 3 == 0) {
    model.reserve(buffers);
    if (Scored fresh = construct(length / 3); !fresh.draft.empty())
      anneal({std::move(fresh), buffers}, length / 2);
    return;
  }
  const auto index = static_cast<size_t>(std::pow(random.fraction(), 3) * elites.size());
  const bool isHopeless = elites[index].value - lowerBound > 4 * (best - lowerBound);
  anneal(elites[isHopeless ? 0 : index], length);
}

/// Climbs among the policies of list scheduling, from the best one so far or from a new one.
Scored Searcher::construct(int64_t length) {
  if (random.chance(0.3))
    policyValue = Costs::unlimited;
  const int64_t draws = policyValue == Costs::unlimited ? length / 2 : 0;
  Scored result;
  for (int64_t tried = 0; tried < length && spendPass(); ++tried) {
    const Policy next = tried < draws ? Policy::drawn(random) : policy.mutated(random);
    Scored scored = listSchedule(model, next);
    if (scored.value <= policyValue) {
      policy = next;
      policyValue = scored.value;
    }
    if (scored.value < result.value)
      result = std::move(scored);
    if (meets(result.value, lowerBound))
      break;
  }
  return result;
}

void Searcher::anneal(Elite start, int64_t length) {
  model.reserve(start.buffers);
  const double hottest = model.typicalTime * logUniform(random, 0.01, 0.3);
  const double coolest = model.typicalTime * 0.003;
  const double margin = model.typicalTime * logUniform(random, 0.5, 30);
  Sweeper sweeper(model, start.draft);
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
  spendPass();
  if (std::optional<Elite> elite = assess(lowest)) {
    // It takes the place of the draft that it came from, so that one family cannot fill the list.
    if (meets(elite->value, start.value))
      std::erase_if(elites, [&](const Elite &each) { return each.value == start.value; });
    admit(std::move(*elite));
  }
}

/// Nothing if it does not fit. Without messages the model is exact, and only a record is judged.
std::optional<Searcher::Elite> Searcher::assess(const Scored &candidate) {
  const Costs &costs = model.problem.costs;
  if (!costs.hasMessages() && meets(best, candidate.value))
    return Elite{candidate, buffers};
  Solution solution = orAbandon(judge(scheduleOf(candidate.draft, model.shape), model.problem));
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
  std::erase_if(elites, [&](const Elite &each) {
    return meets(each.value, elite.value) && meets(elite.value, each.value);
  });
  const auto place = std::ranges::lower_bound(elites, elite.value, {}, &Elite::value);
  elites.insert(place, std::move(elite));
  if (elites.size() > eliteCount)
    elites.pop_back();
}

} // namespace schedc::search
