#include "planner/search/SearchSplit.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <numeric>
#include <ranges>
#include <set>

namespace schedc::planner {
namespace {

struct Verdict {
  /// Bytes past the limit, summed over the ranks.
  double overflow = Costs::unlimited;
  double seconds = Costs::unlimited;

  auto operator<=>(const Verdict &) const = default;
};

/// Improves a split by moving layers between stages, then tries to rule out all others.
class Search {
public:
  Search(const Workload &workload, const Forecaster &forecaster, const SplitGoal &goal)
      : workload(workload), forecaster(forecaster), shape(forecaster.shape()), goal(goal),
        effortLeft(goal.effort), best(balancedSplit(workload, shape)),
        buffers(goal.memoryLimit == Costs::unlimited ? std::vector<double>(shape.ranks)
                                                     : forecaster.buffers(workload, best)) {}

  FoundSplit run() {
    tryOut(Split(best));
    if (goal.start)
      tryOut(*goal.start);
    tryOut(evenSplit(workload.layers(), shape.stages()));
    // Whole layers first, so that a finer grain can only gain.
    while (moveOnce(Grain::Layers)) {
    }
    while (goal.grain == Grain::HalfLayers &&
           (moveOnce(Grain::HalfLayers) || moveOnce(Grain::Layers))) {
    }
    Split partial;
    std::vector<double> work(shape.ranks);
    work[shape.rankOfStage.front()] += workload.embedding.time();
    work[shape.rankOfStage.back()] += workload.prediction.time() + workload.head.time();
    tryCompletions(partial, 0, work);
    return {best, effortLeft > 0};
  }

private:
  /// Returns whether `split` is the best so far.
  bool tryOut(const Split &split) {
    effortLeft -= shape.stages();
    if (!tried.insert(split).second)
      return false;
    effortLeft -= forecaster.effort() + stageEffort * shape.stages();
    const Forecast forecast = forecaster(workload, split);
    Verdict verdict{0, forecast.seconds};
    std::vector<double> excess;
    for (const auto &[peak, buffer] : llvm::zip(forecast.peaks, buffers))
      verdict.overflow += excess.emplace_back(std::max(0.0, peak + buffer - goal.memoryLimit));
    if (verdict >= bestVerdict)
      return false;
    best = split;
    bestVerdict = verdict;
    bestExcess = std::move(excess);
    return true;
  }

  /// The most that a rank may have to do for each microbatch, if the split is to be the best.
  double mostWork() const {
    return bestVerdict.overflow > 0 ? Costs::unlimited
                                    : bestVerdict.seconds / forecaster.microbatches;
  }

  /// Tries the likeliest moves first: away from ranks that overflow, and from busy to idle ones.
  bool moveOnce(Grain grain) {
    const int halves = static_cast<int>(grain);
    const std::vector<Load> stages = stageLoads(workload, best, shape);
    const std::vector<Load> ranks = rankLoads(stages, shape);
    auto order = llvm::to_vector(llvm::seq(0, shape.stages()));
    std::ranges::stable_sort(order, {}, [&](int stage) {
      const int rank = shape.rankOfStage[stage];
      return std::tuple(bestExcess[rank], ranks[rank].time(), stages[stage].time());
    });

    // Pairs are taken by their distance from the two ends of that order.
    const int last = shape.stages() - 1;
    for (int distance = 0; distance <= 2 * last; ++distance) {
      for (int giver = std::max(0, distance - last); giver <= std::min(distance, last); ++giver) {
        const int from = order[last - giver];
        const int to = order[distance - giver];
        if (from == to || best.halves[from] < halves + (best.mayBeEmpty(from) ? 0 : 1))
          continue;
        if (effortLeft <= 0)
          return false;
        Split moved = best;
        moved.halves[from] -= halves;
        moved.halves[to] += halves;
        if (mayWin(moved) && tryOut(moved))
          return true;
      }
    }
    return false;
  }

  bool mayWin(const Split &split) {
    effortLeft -= shape.stages();
    return llvm::all_of(rankLoads(stageLoads(workload, split, shape), shape),
                        [&](const Load &rank) { return rank.time() <= mostWork(); });
  }

  /// Branch and bound. `partial` has given out `given` halves, and `work` to each rank.
  void tryCompletions(Split &partial, int given, std::vector<double> &work) {
    const int stage = partial.stages();
    const int left = 2 * workload.layers() - given;
    if (stage == shape.stages()) {
      tryOut(partial);
      return;
    }
    effortLeft -= shape.stages();
    if (workload.layersLoad(given, left).time() > roomFrom(stage, work))
      return;

    const int step = static_cast<int>(goal.grain);
    const int stagesAfter = shape.stages() - 1 - stage;
    const int least = stagesAfter == 0 ? left : stage == 0 ? 0 : step;
    const int most = left - step * std::max(0, stagesAfter - 1);
    double &own = work[shape.rankOfStage[stage]];
    const double before = own;
    for (int halves = least; halves <= most && effortLeft > 0; halves += step) {
      own = before + workload.layersLoad(given, halves).time();
      if (own > mostWork())
        break;
      partial.halves.push_back(halves);
      tryCompletions(partial, given + halves, work);
      partial.halves.pop_back();
    }
    own = before;
  }

  /// How much more work the ranks of the stages from `first` on can take.
  double roomFrom(int first, std::vector<double> work) const {
    double room = 0;
    for (const int rank : llvm::drop_begin(shape.rankOfStage, first))
      if (work[rank] < mostWork())
        room += mostWork() - std::exchange(work[rank], mostWork());
    return room;
  }

  /// Pricing a stage takes about as long as simulating this many actions.
  static constexpr int stageEffort = 8;

  const Workload &workload;
  const Forecaster &forecaster;
  const Shape &shape;
  const SplitGoal goal;
  int64_t effortLeft;
  Split best;
  const std::vector<double> buffers;
  Verdict bestVerdict;
  std::vector<double> bestExcess;
  std::set<Split> tried;
};

} // namespace

FoundSplit searchSplit(const Workload &workload, const Forecaster &forecaster,
                       const SplitGoal &goal) {
  return Search(workload, forecaster, goal).run();
}

} // namespace schedc::planner
