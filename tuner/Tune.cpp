#include "tuner/Tune.h"

#include "compiler/InParallel.h"
#include "tuner/Starts.h"
#include "tuner/Stopwatch.h"
#include "tuner/bound/LowerBound.h"
#include "tuner/search/NeedlessEvictions.h"
#include "tuner/search/Searcher.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <deque>

namespace schedc {
namespace {

using search::Searcher;

llvm::Error checkTunable(const TuningProblem &problem) {
  const Shape &shape = problem.shape;
  const auto isOwned = [&](int rank) { return rank >= 0 && rank < shape.ranks; };
  if (shape.ranks < 1 || shape.microbatches < 1 || !llvm::all_of(shape.rankOfStage, isOwned) ||
      llvm::is_contained(shape.stagesByRank(), std::vector<int>()))
    return refuse({Code::Usage, "tuning needs a microbatch, a rank, and a stage on every rank"});
  if (std::ssize(problem.costs.stages) != shape.stages())
    return refuse(
        {Code::Usage, text("the costs are for {0}, but there are {1}",
                           counted(std::ssize(problem.costs.stages), "stage"), shape.stages())});
  if (!problem.costs.fits(shape.microbatches))
    return refuse({Code::Usage, text("the scales of the costs are not for {0}",
                                     counted(shape.microbatches, "microbatch"))});
  if (std::isnan(problem.memoryLimit) || std::isnan(problem.hostMemoryLimit))
    return refuse({Code::Usage, "the memory limit is not a number"});
  if (std::optional<Diagnostic> past = checkSize(shape.ranks, shape.stages(), shape.microbatches))
    return refuse(std::move(*past));
  if (int64_t{shape.stages()} * shape.microbatches > limits::tunedForwards)
    return refuse(pastLimit(limits::tunedForwards, "forwards (stages x microbatches) to tune"));
  for (const std::vector<int> &stages : shape.stagesByRank())
    if (std::ssize(stages) > limits::tunedChunks)
      return refuse(pastLimit(limits::tunedChunks, "chunks to tune"));
  return llvm::Error::success();
}

llvm::Error checkOptions(const TuningOptions &options) {
  if (options.threads < 1 || options.threads > limits::tuningThreads)
    return refuse({Code::Usage, text("the threads must number from 1 to {0}, not {1}",
                                     limits::tuningThreads, options.threads)});
  if (options.iterations.value_or(0) < 0)
    return refuse({Code::Usage, "the iterations cannot be negative"});
  if (std::isnan(options.seconds) || options.seconds < 0)
    return refuse({Code::Usage, "the seconds must be a number that is not negative"});
  return llvm::Error::success();
}

/// One of the problems to choose from, and all that is known of it.
struct Candidate {
  size_t index;
  double lowerBound;
  Solution best;
  std::unique_ptr<search::ActionGraph> graph;
  /// One for each thread.
  std::deque<Searcher> searchers = {};
};

class Tuner {
public:
  explicit Tuner(const TuningOptions &options) : options(options) {}

  llvm::Error enter(const TuningProblem &problem, size_t index) {
    const double begun = stopwatch.seconds();
    llvm::Expected<std::vector<Solution>> known = startsFor(problem, options);
    if (!known)
      return known.takeError();
    judgingSeconds = std::max(judgingSeconds, (stopwatch.seconds() - begun) / known->size());
    for (const Solution &solution : *known)
      if (fitsWithin(solution.figures.peakHostMemory(), problem.hostMemoryLimit) &&
          (!leanest || solution.figures.peakMemory() < leanest->peakMemory()))
        leanest = solution.figures;
    const Solution &best = *std::ranges::min_element(
        *known, {}, [](const Solution &one) { return std::pair(!one.fits, one.value); });
    if (!best.fits)
      return llvm::Error::success();

    Candidate &candidate = candidates.emplace_back(Candidate{
        index, lowerBoundOf(problem), best, std::make_unique<search::ActionGraph>(problem)});
    search::Random seeds(options.seed);
    for (int thread = 0; thread < options.threads; ++thread)
      candidate.searchers.emplace_back(*candidate.graph, *known, candidate.lowerBound,
                                       seeds.bits());
    return llvm::Error::success();
  }

  /// The candidates that could still win share the first half of the budget. The rest goes to the
  /// most promising, and to the next if that one meets its bound.
  llvm::Expected<Tuned> run(const TuningProblem &first) {
    if (candidates.empty())
      return refuse(nothingFits(first));
    if (candidates.size() > 1)
      for (size_t index = 0; index < candidates.size(); ++index)
        if (llvm::Error error = advance(candidates[index], (index + 1) * 0.5 / candidates.size()))
          return error;
    for (Candidate *candidate : byPromise())
      if (llvm::Error error = advance(*candidate, 1))
        return error;

    Candidate &winner = *byPromise().front();
    llvm::Expected<Solution> best = withoutNeedlessEvictions(std::move(winner.best), *winner.graph);
    if (!best)
      return best.takeError();
    Tuned result{std::move(best->source), std::move(best->figures), best->value, lowerBound(),
                 winner.index};
    if (result.isOptimal())
      result.lowerBound = result.value; // They differ by rounding at most.
    for (const Candidate &candidate : candidates)
      for (const Searcher &searcher : candidate.searchers)
        result.iterations += searcher.passes;
    return result;
  }

private:
  std::vector<Candidate *> byPromise() {
    std::vector<Candidate *> order;
    llvm::append_range(order, llvm::make_pointer_range(candidates));
    std::ranges::stable_sort(order, {},
                             [](const Candidate *candidate) { return candidate->best.value; });
    return order;
  }

  double lowerBound() const {
    return std::ranges::min_element(candidates, {}, &Candidate::lowerBound)->lowerBound;
  }

  Diagnostic nothingFits(const TuningProblem &problem) const {
    const Unit &unit = problem.costs.memoryUnit;
    const auto fullest = std::ranges::max_element(leanest->ranks, {}, &RankFigures::peakMemory);
    const auto rank = static_cast<int>(fullest - leanest->ranks.begin());
    return Diagnostic{
        Code::Memory,
        text("no schedule fits the memory limit of {0}: the least that would do is {1}",
             sizeInWords(problem.memoryLimit, unit, 12, Rounding::Down),
             sizeInWords(fullest->peakMemory, unit, 15, Rounding::Up)),
        {},
        rank}
        .note(text("rank {0} needs that much with one microbatch in flight", rank));
  }

  /// Searches until `share` of the whole budget is spent, unless `candidate` can gain nothing.
  llvm::Error advance(Candidate &candidate, double share) {
    leading = byPromise().front()->best.value;
    if (meets(leading, candidate.lowerBound))
      return llvm::Error::success();
    llvm::Error failure = attempt([&] {
      const auto search = [&](int thread) { orAbandon(work(candidate, thread, share)); };
      // The first search reports the progress, so it stays on the caller's thread.
      orAbandon(inParallel(
          static_cast<int>(options.threads) - 1, [&](int other) { search(other + 1); },
          [&] { search(0); }));
    });
    for (Searcher &searcher : candidate.searchers)
      if (searcher.found && !meets(candidate.best.value, searcher.found->value))
        candidate.best = *std::exchange(searcher.found, std::nullopt);
    return failure;
  }

  llvm::Error work(Candidate &candidate, int thread, double share) {
    Searcher &searcher = candidate.searchers[thread];
    llvm::Error error = searcher.run([&](double best) {
      publish(best);
      if (thread == 0)
        reportProgress();
      return mayContinue(candidate, thread, share);
    });
    publish(searcher.best);
    return error;
  }

  bool mayContinue(const Candidate &candidate, int thread, double share) const {
    // In a run that must repeat, no thread may depend on how far the others have come.
    const bool isDone = options.iterations
                            ? passesOf(thread) >= share * static_cast<double>(*options.iterations)
                            : meets(leading, candidate.lowerBound);
    // The last pass and the judging of its result must fit in as well.
    return !isDone && !options.isStopped() &&
           stopwatch.seconds() + 4 * judgingSeconds < share * options.seconds;
  }

  double passesOf(int thread) const {
    double passes = 0;
    for (const Candidate &candidate : candidates)
      passes += candidate.searchers[thread].passes;
    return passes;
  }

  void publish(double value) {
    double old = leading;
    while (value < old && !leading.compare_exchange_weak(old, value)) {
    }
  }

  void reportProgress() {
    if (!options.onProgress || stopwatch.seconds() < nextReport)
      return;
    options.onProgress({stopwatch.seconds(), leading, lowerBound()});
    nextReport = stopwatch.seconds() + 0.1;
  }

  const TuningOptions &options;
  const Stopwatch stopwatch;
  double judgingSeconds = 0;
  double nextReport = 0;
  std::deque<Candidate> candidates;
  /// The figures of the known schedule that needs the least memory.
  std::optional<Figures> leanest;
  /// The best objective on any thread.
  std::atomic<double> leading = Costs::unlimited;
};

} // namespace

llvm::Expected<Tuned> tune(const TuningProblem &problem, const TuningOptions &options) {
  return tuneBestOf(problem, options);
}

llvm::Expected<Tuned> tuneStep(const TuningProblem &problem, uint64_t seed,
                               llvm::ArrayRef<Source> starts) {
  // About 5 ms of a quiet core. A small step gains nothing from more passes.
  constexpr int64_t actionsInAllPasses = 56'000;
  constexpr int64_t fewestPasses = 20;
  constexpr int64_t mostPasses = 1000;
  // Choosing the evictions takes about as long as this many more actions would.
  constexpr int64_t actionsForEvicting = 4;
  const int64_t actions =
      int64_t{problem.shape.stages()} * problem.shape.microbatches *
      ((problem.wholeBackward ? 2 : 3) + (problem.mayEvict() ? actionsForEvicting : 0));
  return tune(problem, {.seconds = Costs::unlimited,
                        .iterations = std::clamp(actionsInAllPasses / std::max<int64_t>(actions, 1),
                                                 fewestPasses, mostPasses),
                        .seed = seed,
                        .starts = starts,
                        .triesLibrary = false});
}

llvm::Expected<Tuned> tuneBestOf(llvm::ArrayRef<TuningProblem> choices,
                                 const TuningOptions &options) {
  if (choices.empty())
    return refuse({Code::Usage, "there is no problem to tune"});
  if (llvm::Error error = checkOptions(options))
    return error;
  Tuner tuner(options);
  for (size_t index = 0; index < choices.size(); ++index) {
    if (llvm::Error error = checkTunable(choices[index]))
      return error;
    if (llvm::Error error = tuner.enter(choices[index], index))
      return error;
  }
  return tuner.run(choices.front());
}

} // namespace schedc
