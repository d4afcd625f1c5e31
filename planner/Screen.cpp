#include "planner/Screen.h"

#include "planner/Estimate.h"
#include "planner/Megatron.h"
#include "planner/SearchSplit.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

/// Simulated actions after which a search that has found something stops.
constexpr int64_t mostEffort = 60'000'000;

Load averageRank(const PricedLayout &priced) {
  Load load;
  load.add(priced.workload.whole(), 1.0 / priced.layout.pipeline);
  return load;
}

/// The step if all ranks had equal work, and each idled only until its first forward.
double optimisticSeconds(const Training &training, const PricedLayout &priced, int chunks) {
  const Load rank = averageRank(priced);
  const double wait = (priced.layout.pipeline - 1) / 2.0 * rank.forward / chunks;
  return stepSeconds(priced.workload, rank,
                     wait + priced.layout.microbatches(training) * rank.time());
}

/// The times that a candidate must beat to matter.
class Bar {
public:
  explicit Bar(int rows) : rows(rows) {}

  bool isSet() const { return !bestOfLayout.empty(); }

  bool mayMatter(const Candidate &guess) const {
    return guess.seconds < lastRow || (guess.suitsMegatron && guess.seconds < megatron);
  }

  void admit(const Candidate &fitting) {
    if (fitting.suitsMegatron)
      megatron = std::min(megatron, fitting.seconds);
    double &best = bestOfLayout.try_emplace(fitting.priced, fitting.seconds).first->second;
    best = std::min(best, fitting.seconds);
    if (std::ssize(bestOfLayout) < rows)
      return;
    auto times = llvm::to_vector(llvm::make_second_range(bestOfLayout));
    std::ranges::nth_element(times, times.begin() + rows - 1);
    lastRow = times[rows - 1];
  }

private:
  const int rows;
  std::map<const PricedLayout *, double> bestOfLayout;
  double lastRow = Costs::unlimited;
  double megatron = Costs::unlimited;
};

} // namespace

double leastMemory(const Training &training, const PricedLayout &priced) {
  // The leanest schedules that keep a pipeline busy hold a microbatch for every third rank.
  const int inFlight =
      std::clamp(priced.layout.pipeline / 3, 1, priced.layout.microbatches(training));
  const Load rank = averageRank(priced);
  return rank.state + inFlight * rank.activation;
}

std::vector<Candidate> screen(const Training &training, llvm::ArrayRef<PricedLayout> layouts,
                              Catalogue &catalogue, int rows) {
  const double limit = training.gpu.usableMemory();
  std::vector<Candidate> guesses;
  for (const PricedLayout &priced : layouts)
    if (leastMemory(training, priced) <= nearMissFactor * limit)
      for (const Pattern pattern :
           catalogue.patternsFor(priced.layout.pipeline, training.model.depth()))
        guesses.push_back(
            {&priced, pattern,
             pattern.isUsual() && megatronCanRun(training, priced.layout, pattern.chunks),
             optimisticSeconds(training, priced, pattern.chunks)});
  std::ranges::stable_sort(guesses, {}, &Candidate::seconds);

  std::vector<Candidate> simulated;
  Bar bar(rows);
  int64_t effort = 0;
  for (const Candidate &guess : guesses) {
    if (!bar.mayMatter(guess))
      continue;
    if (effort > mostEffort && bar.isSet())
      break;
    const auto &[layout, workload] = *guess.priced;
    const std::optional<Forecaster> forecaster =
        catalogue.forecasterOf(guess.pattern, layout.pipeline, layout.microbatches(training));
    if (!forecaster)
      continue;
    effort += forecaster->effort();
    const Forecast forecast = (*forecaster)(workload, balancedSplit(workload, forecaster->shape()));
    simulated.push_back({guess.priced, guess.pattern, guess.suitsMegatron, forecast.seconds,
                         std::ranges::max(forecast.peaks)});
    if (simulated.back().peakMemory <= limit)
      bar.admit(simulated.back());
  }
  std::ranges::stable_sort(simulated, {}, [](const Candidate &candidate) {
    return rankingKey(candidate.seconds, candidate.peakMemory);
  });
  return simulated;
}

} // namespace schedc::planner
