#include "planner/search/BalanceSplit.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <numeric>
#include <ranges>

namespace schedc::planner {
namespace {

/// Gives one average layer after another to the rank with least to do.
Split dealOut(const Workload &workload, const Shape &shape) {
  Split split{std::vector<int>(shape.stages(), 2)};
  split.halves.front() = split.halves.back() = 0;
  const double layer = workload.layersLoad(0, 2 * workload.layers()).time() / workload.layers();
  std::vector<double> stages(shape.stages(), layer);
  stages.front() = stages.back() = 0;
  stages.front() += workload.embedding.time();
  stages.back() += workload.prediction.time() + workload.head.time();
  std::vector<double> ranks(shape.ranks);
  for (const auto &[time, rank] : llvm::zip(stages, shape.rankOfStage))
    ranks[rank] += time;

  for (int given = std::max(0, shape.stages() - 2); given < workload.layers(); ++given) {
    // Of equals the later stage wins, since it holds its activations for less long.
    const int stage = std::ranges::min(std::views::iota(0, shape.stages()), {}, [&](int other) {
      return std::tuple(static_cast<float>(ranks[shape.rankOfStage[other]]),
                        static_cast<float>(stages[other]), -other);
    });
    split.halves[stage] += 2;
    stages[stage] += layer;
    ranks[shape.rankOfStage[stage]] += layer;
  }
  return split;
}

/// Moves each cut to where the real layers before it take as long as so many average ones.
Split byRealTimes(const Workload &workload, const Split &dealt) {
  const int layers = workload.layers();
  std::vector<double> before = {0};
  for (int layer = 0; layer < layers; ++layer)
    before.push_back(before.back() + workload.layersLoad(2 * layer, 2).time());

  Split split;
  int given = 0;
  int dealtSoFar = 0;
  for (int stage = 0; stage + 1 < dealt.stages(); ++stage) {
    dealtSoFar += dealt.halves[stage] / 2;
    const double goal = before.back() * dealtSoFar / layers;
    const int innerStagesLeft = dealt.stages() - 2 - stage;
    int cut = stage == 0 ? 0 : given + 1;
    while (cut < layers - innerStagesLeft && (before[cut] + before[cut + 1]) / 2 < goal)
      ++cut;
    split.halves.push_back(2 * (cut - given));
    given = cut;
  }
  split.halves.push_back(2 * (layers - given));
  return split;
}

/// Moves layers off the fullest or busiest rank, for what the layers really cost.
class Leveller {
public:
  /// With no `footprint`, memory plays no part.
  Leveller(const Workload &workload, const Shape &shape, const Footprint *footprint,
           double memoryLimit)
      : workload(workload), shape(shape), footprint(footprint), memoryLimit(memoryLimit),
        stagesByRank(shape.stagesByRank()) {}

  Split run() {
    const Split dealt = dealOut(workload, shape);
    const Weighed first = level(dealt);
    if (Split other = byRealTimes(workload, dealt); other != dealt)
      if (const Weighed second = level(std::move(other)); second.badness() < first.badness())
        return second.split;
    return first.split;
  }

private:
  struct Weighed {
    Split split;
    std::vector<double> stageWork = {};
    /// For each rank: its bytes past the limit, and its time for a microbatch.
    std::vector<std::pair<double, double>> ranks = {};

    /// The sum of squares lets one of several busiest ranks be relieved. Rounding makes no move.
    std::array<float, 3> badness() const {
      double overflow = 0;
      double busiest = 0;
      double squares = 0;
      for (const auto &[excess, work] : ranks) {
        overflow += excess;
        busiest = std::max(busiest, work);
        squares += work * work;
      }
      return {static_cast<float>(overflow), static_cast<float>(busiest),
              static_cast<float>(squares)};
    }
  };

  Weighed level(Split start) {
    best = weigh(std::move(start));
    while (moveOnce()) {
    }
    return best;
  }

  Weighed weigh(Split split) const {
    const std::vector<Load> stages = stageLoads(workload, split, shape);
    Weighed weighed{std::move(split)};
    weighed.ranks.resize(shape.ranks);
    for (const auto &[load, rank] : llvm::zip(stages, shape.rankOfStage))
      weighed.ranks[rank].second += weighed.stageWork.emplace_back(load.time());
    if (footprint)
      for (const auto &[rank, peak] : llvm::zip(weighed.ranks, footprint->peaks(stages)))
        rank.first = std::max(0.0, peak - memoryLimit);
    return weighed;
  }

  /// The time of the layer that `to` would gain. The stages between each pass one on.
  double layerGained(int from, int to) const {
    const auto first = best.split.halves.begin();
    const int half =
        from < to ? std::reduce(first, first + to) - 2 : std::reduce(first, first + to + 1);
    return workload.layersLoad(half, 2).time();
  }

  bool moveOnce() {
    auto ranks = llvm::to_vector(llvm::seq(0, shape.ranks));
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return best.ranks[rank]; });
    const auto [excess, work] = best.ranks[ranks.back()];
    const auto workOf = [&](int stage) { return best.stageWork[stage]; };
    std::vector<int> givers = stagesByRank[ranks.back()];
    std::erase_if(givers, [&](int stage) {
      return best.split.halves[stage] < (best.split.mayBeEmpty(stage) ? 2 : 4);
    });
    if (givers.empty())
      return false;

    const int from = std::ranges::max(givers, {}, workOf);
    for (const int rank : llvm::drop_end(ranks)) {
      const int to = std::ranges::min(stagesByRank[rank] | std::views::reverse, {}, workOf);
      if (best.ranks[rank].first > 0 ||
          (excess == 0 && best.ranks[rank].second + layerGained(from, to) >= work))
        continue;
      Split moved = best.split;
      moved.halves[from] -= 2;
      moved.halves[to] += 2;
      if (Weighed weighed = weigh(std::move(moved)); weighed.badness() < best.badness()) {
        best = std::move(weighed);
        return true;
      }
    }
    return false;
  }

  const Workload &workload;
  const Shape &shape;
  const Footprint *footprint;
  const double memoryLimit;
  const std::vector<std::vector<int>> stagesByRank;
  Weighed best;
};

} // namespace

Split balancedSplit(const Workload &workload, const Shape &shape) {
  return Leveller(workload, shape, nullptr, 0).run();
}

Split fittedSplit(const Workload &workload, const Footprint &footprint, double memoryLimit) {
  return Leveller(workload, footprint.shape, &footprint, memoryLimit).run();
}

} // namespace schedc::planner
