#include "planner/search/Rank.h"

#include "planner/search/Simplest.h"
#include "tuner/Problem.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace schedc::planner {
namespace {

/// How many candidates get a split search: of those close to the best, of each row, and of those
/// that it might make fit.
constexpr int leadersRefined = 16;
constexpr int refinedInRow = 3;
constexpr int missesRefined = 6;
constexpr int runnersUpAdded = 6;
constexpr int plansTuned = 3;
constexpr int missesSimulated = 200;
constexpr int nearMissesShown = 5;

/// Keeps the first plan of each row, and at most `most`.
void keepDistinct(std::vector<Plan> &plans, int most) {
  std::set<Layout> rows;
  std::vector<Plan> kept;
  for (Plan &plan : plans)
    if (std::ssize(kept) < most && rows.insert(rowOf(plan.layout)).second)
      kept.push_back(std::move(plan));
  plans = std::move(kept);
}

class Ranker {
public:
  Ranker(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts, const RankingGoal &goal)
      : maker(maker), layouts(layouts), goal(goal), screening(screen(maker, layouts, goal.rows)) {}

  Ranking run() {
    refineLeaders();
    refineMisses();
    refineRows();
    if (goal.tunes) {
      tuneLeaders();
      rescueByEvicting();
    }
    if (plans.empty())
      return {};

    addSimpleRunnersUp();
    Plan winner = simplestOf(maker, plans, mostSeconds());
    Ranking ranking{.plans = {}, .screening = std::move(screening)};
    if (!meets(winner.seconds(), bestSeconds()))
      ranking.passedOver = plans.front();
    plans.insert(plans.begin(), std::move(winner));
    keepDistinct(plans, goal.rows);
    ranking.plans = std::move(plans);
    return ranking;
  }

private:
  double bestSeconds() const { return plans.empty() ? Costs::unlimited : plans.front().seconds(); }

  double mostSeconds() const { return (1 + simplicityTolerance) * bestSeconds(); }

  void add(Plan plan) {
    const auto keyOf = [](const Plan &one) {
      return rankingKey(one.seconds(), one.estimate.peakMemory());
    };
    if (plan.fits)
      plans.insert(std::ranges::upper_bound(plans, keyOf(plan), {}, keyOf), std::move(plan));
  }

  void refine(const Candidate &candidate) {
    if (refined.insert(&candidate).second)
      add(maker.refine(*candidate.priced, candidate.pattern, maker.grain(), candidate.split));
  }

  /// The fastest, then the simplest of those that are close to them.
  void refineLeaders() {
    std::vector<const Candidate *> leaders;
    std::map<Layout, int> inRow;
    for (const Candidate &candidate : screening.fitting) {
      const bool isClose = candidate.seconds <= closeFactor * screening.fitting.front().seconds;
      // The usual schedules always get their chance, since they are the simplest.
      if (isClose &&
          (inRow[rowOf(candidate.priced->layout)]++ < refinedInRow || candidate.pattern.isUsual()))
        leaders.push_back(&candidate);
    }
    if (std::ssize(leaders) > leadersRefined)
      std::stable_sort(leaders.begin() + leadersRefined / 2, leaders.end(),
                       [](const Candidate *one, const Candidate *other) {
                         return kindsOfParallelism(one->priced->layout) <
                                kindsOfParallelism(other->priced->layout);
                       });
    for (const Candidate *leader : llvm::ArrayRef(leaders).take_front(leadersRefined))
      refine(*leader);
  }

  void refineMisses() {
    int tried = 0;
    for (const Candidate &miss : screening.misses) {
      if (tried == missesRefined)
        return;
      if (miss.split.stages() > 1 && miss.seconds < bestSeconds()) {
        refine(miss);
        ++tried;
      }
    }
  }

  /// Message buffers may yet keep a row's fastest candidate from fitting, and then the next is
  /// taken.
  void refineRows() {
    const auto rowsFilled = [&] {
      std::set<Layout> rows;
      for (const Plan &plan : plans)
        rows.insert(rowOf(plan.layout));
      return rows;
    };
    std::set<Layout> reached;
    for (const Candidate &candidate : screening.fitting) {
      const Layout row = rowOf(candidate.priced->layout);
      if (std::ssize(reached) == goal.rows)
        return;
      if (reached.contains(row))
        continue;
      refine(candidate);
      if (rowsFilled().contains(row))
        reached.insert(row);
    }
  }

  /// Dozens of candidates may be fast enough to win, and the simplest need not be a leader.
  void addSimpleRunnersUp() {
    std::vector<const Candidate *> runnersUp;
    for (const Candidate &candidate : screening.fitting)
      if (candidate.seconds <= mostSeconds())
        runnersUp.push_back(&candidate);
    std::ranges::stable_sort(runnersUp, {}, [](const Candidate *candidate) {
      return std::tuple(kindsOfParallelism(candidate->priced->layout), unevenness(candidate->split),
                        !candidate->pattern.isUsual());
    });
    for (const Candidate *candidate : llvm::ArrayRef(runnersUp).take_front(runnersUpAdded))
      add(maker.complete(*candidate->priced, candidate->pattern, candidate->split));
  }

  /// The best few, and any close one that is simpler than all of those.
  void tuneLeaders() {
    std::vector<Plan> leaders = plans;
    std::erase_if(leaders,
                  [&](const Plan &plan) { return plan.seconds() > closeFactor * bestSeconds(); });
    keepDistinct(leaders, leadersRefined);
    int fewestKinds = std::numeric_limits<int>::max();
    for (const auto &[place, plan] : llvm::enumerate(leaders)) {
      if (place >= plansTuned && kindsOfParallelism(plan.layout) >= fewestKinds)
        continue;
      fewestKinds = std::min(fewestKinds, kindsOfParallelism(plan.layout));
      if (std::optional<Plan> tuned = maker.reorder(plan);
          tuned && !meets(plan.seconds(), tuned->seconds()))
        add(std::move(*tuned));
    }
  }

  /// The tuner starts from every schedule of a shape, and the first guess may be wrong about a
  /// layout, so each try goes to another row. More are made while none has gained.
  void rescueByEvicting() {
    if (!maker.mayEvict())
      return;
    const double before = bestSeconds();
    std::set<Layout> tried;
    for (const Candidate &guess : screenForEvictions(maker, layouts, before)) {
      if (std::ssize(tried) >= (bestSeconds() < before ? 1 : 2) * plansTuned)
        return;
      if (guess.seconds >= bestSeconds() || !tried.insert(rowOf(guess.priced->layout)).second)
        continue;
      if (std::optional<Plan> tuned =
              maker.reorder(maker.complete(*guess.priced, guess.pattern, guess.split)))
        add(std::move(*tuned));
    }
  }

  const PlanMaker &maker;
  const llvm::ArrayRef<PricedLayout> layouts;
  const RankingGoal &goal;
  Screening screening;
  std::set<const Candidate *> refined;
  /// All that fit, fastest first.
  std::vector<Plan> plans;
};

} // namespace

Ranking rank(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts,
             const RankingGoal &goal) {
  return Ranker(maker, layouts, goal).run();
}

std::vector<Plan> nearMissesOf(const PlanMaker &maker, const Ranking &ranking) {
  const auto barFor = [&](const Layout &layout) {
    double slowest = 0;
    for (const Plan &row : ranking.plans) {
      if (rowOf(row.layout) == rowOf(layout))
        return row.seconds();
      slowest = std::max(slowest, row.seconds());
    }
    return slowest;
  };
  std::vector<Plan> misses;
  std::set<Layout> rows;
  int simulated = 0;
  for (const Candidate &guess : ranking.screening.misses) {
    const auto &[layout, workload] = *guess.priced;
    if (std::ssize(misses) == nearMissesShown || simulated == missesSimulated)
      break;
    const double bar = barFor(layout);
    if (guess.seconds >= bar || rows.contains(rowOf(layout)))
      continue;
    ++simulated;
    const Forecaster forecaster = maker.forecasterOf(layout, guess.pattern);
    Split split = balancedSplit(workload, forecaster.shape());
    const Forecast forecast = forecaster(workload, split);
    if (forecast.seconds >= bar ||
        std::ranges::max(forecast.peaks) > nearMissFactor * maker.memoryLimit)
      continue;
    Plan miss = maker.complete(*guess.priced, guess.pattern, std::move(split));
    if (!miss.fits && miss.seconds() < bar) {
      rows.insert(rowOf(layout));
      misses.push_back(std::move(miss));
    }
  }
  std::ranges::stable_sort(misses, {}, [](const Plan &plan) { return plan.estimate.peakMemory(); });
  return misses;
}

} // namespace schedc::planner
