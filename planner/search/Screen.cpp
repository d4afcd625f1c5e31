#include "planner/search/Screen.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>

namespace schedc::planner {
namespace {

/// Simulated actions after which a search that has found something stops.
constexpr int64_t mostEffort = 40'000'000;
/// An uneven split can make a plan fit whose ranks, with equal layers, pass the limit by this much.
constexpr double fittingFactor = 1.05;

Load averageRank(const PricedLayout &priced, int chunks) {
  const int ranks = priced.layout.pipeline;
  Load load;
  load.add(priced.workload.whole(priced.layout.recompute.countsLayers() ? ranks * chunks : 1),
           1.0 / ranks);
  return load;
}

/// The step if all ranks had this work, and idled for `idle` microbatches.
double optimisticSeconds(const Training &training, const PricedLayout &priced, const Load &rank,
                         double idle) {
  // A split that suits the schedule can fill some of the bubble.
  constexpr double bubbleLeft = 0.75;
  return stepSeconds(priced.workload, rank,
                     (priced.layout.microbatches(training) + bubbleLeft * idle) *
                         (rank.time() - rank.overlappable));
}

/// Calls `visit` with a guess for each schedule that suits `priced`.
void forEachGuess(const PlanMaker &maker, const PricedLayout &priced,
                  llvm::function_ref<void(Candidate, const Load &rank)> visit) {
  const Layout &layout = priced.layout;
  Load rank = averageRank(priced, 1);
  for (const Pattern pattern : maker.patternsFor(layout)) {
    const Footprint *footprint =
        maker.catalogue.footprintOf(pattern, layout.pipeline, layout.microbatches(maker.training));
    if (!footprint)
      continue;
    if (layout.recompute.countsLayers()) {
      if (!maker.options.fixed.recompute &&
          layout.recompute.layers * footprint->shape.stages() >= priced.workload.layers())
        continue; // That is `full`.
      rank = averageRank(priced, pattern.chunks);
    }
    visit({&priced, pattern, optimisticSeconds(maker.training, priced, rank, footprint->idle),
           footprint->meanPeak(rank)},
          rank);
  }
}

/// The times that a candidate must beat to matter.
class Bar {
public:
  explicit Bar(int rows) : rows(rows) {}

  bool isSet() const { return !bestOfRow.empty(); }
  double forAll() const { return std::max(lastRow, closeFactor * best); }
  double forLayout(const Layout &layout) const {
    const auto row = bestOfRow.find(rowOf(layout));
    return row == bestOfRow.end() ? forAll() : std::min(forAll(), closeFactor * row->second);
  }

  void admit(const Candidate &fitting) {
    best = std::min(best, fitting.seconds);
    double &own =
        bestOfRow.try_emplace(rowOf(fitting.priced->layout), fitting.seconds).first->second;
    own = std::min(own, fitting.seconds);
    if (std::ssize(bestOfRow) < rows)
      return;
    auto times = llvm::to_vector(llvm::make_second_range(bestOfRow));
    std::ranges::nth_element(times, times.begin() + rows - 1);
    lastRow = times[rows - 1];
  }

private:
  const int rows;
  std::map<Layout, double> bestOfRow;
  double best = Costs::unlimited;
  double lastRow = Costs::unlimited;
};

/// A best-first search. A candidate goes back into the queue each time that its guess gets better,
/// so that the costly steps are taken only for those that stay ahead.
class Screener {
public:
  Screener(const PlanMaker &maker, int rows)
      : maker(maker), training(maker.training), limit(maker.memoryLimit), bar(rows) {}

  Screening run(llvm::ArrayRef<PricedLayout> layouts) {
    for (const PricedLayout &priced : layouts)
      if (leastMemory(training, priced) <= nearMissFactor * limit)
        push({&priced, {}, optimisticSeconds(training, priced, averageRank(priced, 1), 0)},
             &Screener::chooseSchedules);
    while (!queue.empty() && queue.top().candidate.seconds < bar.forAll() &&
           (effort <= mostEffort || !bar.isSet())) {
      maker.meter.report("screening layouts");
      Task task = queue.top();
      queue.pop();
      if (task.candidate.seconds < bar.forLayout(task.candidate.priced->layout))
        (this->*task.next)(std::move(task.candidate));
    }
    std::ranges::stable_sort(result.fitting, {}, [](const Candidate &candidate) {
      return rankingKey(candidate.seconds, candidate.peakMemory);
    });
    std::ranges::stable_sort(result.misses, {}, &Candidate::peakMemory);
    return std::move(result);
  }

private:
  struct Task {
    Candidate candidate;
    void (Screener::*next)(Candidate &&);
    /// Among equals the earlier comes first, on every standard library.
    int64_t number;

    bool operator<(const Task &other) const {
      return std::tie(candidate.seconds, number) > std::tie(other.candidate.seconds, other.number);
    }
  };

  void push(Candidate candidate, void (Screener::*next)(Candidate &&)) {
    queue.push({std::move(candidate), next, pushed++});
  }

  void miss(Candidate &&candidate) {
    if (candidate.peakMemory <= nearMissFactor * limit)
      result.misses.push_back(std::move(candidate));
  }

  /// About the least that a rank's message buffers take.
  static double buffersOf(const PricedLayout &priced) {
    return priced.layout.pipeline > 1 ? 3 * priced.workload.message : 0;
  }

  void chooseSchedules(Candidate &&layout) {
    forEachGuess(maker, *layout.priced, [&](Candidate guess, const Load &) {
      if (guess.peakMemory <= fittingFactor * limit)
        push(std::move(guess), &Screener::chooseSplit);
      else
        miss(std::move(guess));
    });
  }

  void chooseSplit(Candidate &&guess) {
    const auto &[layout, workload] = *guess.priced;
    const int microbatches = layout.microbatches(training);
    const Footprint &footprint =
        *maker.catalogue.footprintOf(guess.pattern, layout.pipeline, microbatches);
    guess.split = fittedSplit(workload, footprint, limit - buffersOf(*guess.priced));
    const std::vector<Load> stages = stageLoads(workload, guess.split, footprint.shape);
    for (const Load &rank : rankLoads(stages, footprint.shape))
      guess.seconds = std::max(guess.seconds, optimisticSeconds(training, *guess.priced, rank, 0));
    guess.peakMemory = std::ranges::max(footprint.peaks(stages)) + buffersOf(*guess.priced);
    if (guess.peakMemory <= limit)
      push(std::move(guess), &Screener::simulate);
    else
      miss(std::move(guess));
  }

  void simulate(Candidate &&candidate) {
    const Forecaster forecaster = maker.forecasterOf(candidate.priced->layout, candidate.pattern);
    effort += forecaster.effort();
    ++maker.meter.simulated;
    const Forecast forecast = forecaster(candidate.priced->workload, candidate.split);
    candidate.seconds = forecast.seconds;
    candidate.peakMemory = std::ranges::max(forecast.peaks) + buffersOf(*candidate.priced);
    if (candidate.peakMemory <= limit)
      bar.admit(result.fitting.emplace_back(std::move(candidate)));
    else
      miss(std::move(candidate));
  }

  const PlanMaker &maker;
  const Training &training;
  const double limit;
  Bar bar;
  std::priority_queue<Task> queue;
  int64_t pushed = 0;
  int64_t effort = 0;
  Screening result;
};

/// How many times longer a step gets if `rank` evicts enough to bring `peakMemory` within the
/// limit.
double evictionFactor(const PlanMaker &maker, const Candidate &guess, const Load &rank) {
  const double fixed = allocatedPerByte * (rank.state + rank.unsharded + rank.workspace);
  const double stage = allocatedPerByte * rank.activation / guess.pattern.chunks;
  const double room = maker.memoryLimit - fixed;
  if (room < stage)
    return Costs::unlimited;
  const double evicted = std::clamp(1 - (room - stage) / (guess.peakMemory - fixed), 0.0, 1.0);
  // Copies hide only if there is room for one on its way out and one on its way back.
  const double copies = 2 * rank.activation / guess.priced->workload.hostBandwidth;
  const double hidden = std::min(1.0, (room - stage) / (2 * stage)) * std::min(copies, rank.time());
  const double seconds = std::min(maker.options.mayRecompute ? rank.forward : Costs::unlimited,
                                  maker.options.mayOffload ? copies - hidden : Costs::unlimited);
  return 1 + evicted * seconds / rank.time();
}

} // namespace

double leastMemory(const Training &training, const PricedLayout &priced) {
  // The leanest schedules that keep a pipeline busy hold a microbatch for every third rank.
  const int inFlight =
      std::clamp(priced.layout.pipeline / 3, 1, priced.layout.microbatches(training));
  // With more chunks, a number of recomputed layers counts more often.
  const Load rank = averageRank(priced, priced.layout.pipeline == 1 ? 1 : mostChunks);
  return allocatedPerByte * (rank.state + inFlight * rank.activation);
}

Screening screen(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts, int rows) {
  return Screener(maker, rows).run(layouts);
}

std::vector<Candidate> screenForEvictions(const PlanMaker &maker,
                                          llvm::ArrayRef<PricedLayout> layouts, double seconds) {
  std::vector<std::pair<Candidate, double>> guesses;
  for (const PricedLayout &priced : layouts) {
    const Load mean = averageRank(priced, 1);
    if (priced.layout.pipeline == 1 || mean.state > maker.memoryLimit ||
        optimisticSeconds(maker.training, priced, mean, 0) >= seconds)
      continue;
    maker.meter.report("screening layouts");
    forEachGuess(maker, priced, [&](Candidate guess, const Load &rank) {
      const double factor = evictionFactor(maker, guess, rank);
      guess.seconds *= factor;
      if (guess.seconds < seconds && nearMissFactor * guess.peakMemory > maker.memoryLimit)
        guesses.emplace_back(std::move(guess), factor);
    });
  }
  std::ranges::stable_sort(guesses, {}, [](const auto &guess) { return guess.first.seconds; });

  std::vector<Candidate> simulated;
  int64_t effort = 0;
  for (auto &[guess, factor] : guesses) {
    if (effort > mostEffort / 4)
      break;
    maker.meter.report("screening layouts");
    const Workload &workload = guess.priced->workload;
    const Forecaster forecaster = maker.forecasterOf(guess.priced->layout, guess.pattern);
    effort += forecaster.effort();
    guess.split = balancedSplit(workload, forecaster.shape());
    const Forecast forecast = forecaster(workload, guess.split);
    guess.seconds = factor * forecast.seconds;
    if (guess.seconds < seconds && std::ranges::max(forecast.peaks) > maker.memoryLimit)
      simulated.push_back(std::move(guess));
  }
  std::ranges::stable_sort(simulated, {}, &Candidate::seconds);
  return simulated;
}

} // namespace schedc::planner
