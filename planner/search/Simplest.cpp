#include "planner/search/Simplest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <numeric>

namespace schedc::planner {
namespace {

constexpr int plansEvenedOut = 8;
/// In actions simulated for each plan.
constexpr int64_t eveningEffort = 1'000'000;

bool isTuned(const Plan &plan) { return plan.scheduleName == tunedScheduleName; }

/// What a change of split cannot make simpler.
auto classOf(const Plan &plan) {
  return std::tuple(kindsOfParallelism(plan.layout), isTuned(plan), plan.evicts());
}

int settingsIn(const Plan &plan, const Training &training) {
  const Layout &layout = plan.layout;
  return static_cast<int>(
      llvm::count(std::array{layout.recompute != Recompute::none(), !layout.offloaded.empty(),
                             layout.expertOverlap != ExpertOverlap::None, layout.context > 1,
                             layout.pipeline > 1 && layout.sharding == Sharding::Fsdp,
                             training.model.experts() > 0 && layout.expertTensorDegree() > 1,
                             plan.scheduleName != usualSchedule(plan.chunks())},
                  true));
}

/// Moves layers from long stages to short ones, for as long as a plan fits and is fast enough.
class Evener {
public:
  Evener(const PlanMaker &maker, const Plan &plan, double mostSeconds)
      : maker(maker), plan(plan), priced(maker.price(plan.layout)), mostSeconds(mostSeconds),
        forecaster(isTuned(plan)
                       ? Forecaster(plan.source)
                       : maker.forecasterOf(plan.layout, Catalogue::patternNamed(plan.scheduleName,
                                                                                 plan.chunks()))),
        start(forecaster(priced.workload, plan.split)) {}

  Plan run() {
    const Split even = evenSplit(priced.workload.layers(), plan.split.stages());
    if (plan.split == even)
      return plan;
    Plan evenly = maker.withOrderOf(plan, priced, even);
    if (isGoodEnough(evenly))
      return evenly;
    if (isTuned(plan)) // Its order suits only its own split.
      if (std::optional<Plan> retuned = maker.reorder(evenly); retuned && isGoodEnough(*retuned))
        return *retuned;

    std::vector<Split> path = {plan.split};
    if (Split balanced = balancedSplit(priced.workload, forecaster.shape());
        unevenness(balanced) < unevenness(plan.split) && seemsGoodEnough(balanced))
      path.push_back(std::move(balanced));
    while (std::optional<Split> next = stepFrom(path.back()))
      path.push_back(std::move(*next));
    // A forecast may be a little off, and then an earlier split of the path will do.
    for (size_t step = path.size() - 1; step > 0; step /= 2)
      if (Plan evener = maker.withOrderOf(plan, priced, path[step]); isGoodEnough(evener))
        return evener;
    return plan;
  }

private:
  bool isGoodEnough(const Plan &other) const {
    return other.fits && other.seconds() <= mostSeconds;
  }

  /// Goes by the change from the plan's own split, for which the full estimate is known.
  bool seemsGoodEnough(const Split &split) {
    effortLeft -= forecaster.effort();
    const Forecast forecast = forecaster(priced.workload, split);
    for (const auto &[peak, before, rank] :
         llvm::zip(forecast.peaks, start.peaks, plan.estimate.ranks))
      if (rank.peakMemory + peak - before > maker.memoryLimit)
        return false;
    return plan.seconds() * forecast.seconds / start.seconds <= mostSeconds;
  }

  /// Tries the stages that differ most first, and for each pair the longer move first.
  std::optional<Split> stepFrom(const Split &split) {
    const int grain = static_cast<int>(maker.grain());
    auto order = llvm::to_vector(llvm::seq(0, split.stages()));
    std::ranges::stable_sort(order, {}, [&](int stage) { return split.halves[stage]; });
    for (const int from : llvm::reverse(order)) {
      for (const int to : order) {
        for (int moves = (split.halves[from] - split.halves[to]) / (2 * grain);
             moves > 0 && effortLeft > 0; moves /= 2) {
          Split moved = split;
          moved.halves[from] -= moves * grain;
          moved.halves[to] += moves * grain;
          if (seemsGoodEnough(moved))
            return moved;
        }
      }
    }
    return std::nullopt;
  }

  const PlanMaker &maker;
  const Plan &plan;
  const PricedLayout priced;
  const double mostSeconds;
  const Forecaster forecaster;
  const Forecast start;
  int64_t effortLeft = eveningEffort;
};

} // namespace

int kindsOfParallelism(const Layout &layout) {
  return static_cast<int>(
      llvm::count_if(std::array{layout.tensor, layout.context, layout.pipeline, layout.expert},
                     [](int degree) { return degree > 1; }));
}

float unevenness(const Split &split) {
  const double mean = std::reduce(split.halves.begin(), split.halves.end(), 0.0) / split.stages();
  double squares = 0;
  for (const int halves : split.halves)
    squares += (halves / mean - 1) * (halves / mean - 1);
  return static_cast<float>(squares / split.stages());
}

Plan simplestOf(const PlanMaker &maker, llvm::ArrayRef<Plan> plans, double mostSeconds) {
  std::vector<const Plan *> contenders;
  for (const Plan &plan : plans)
    if (plan.seconds() <= mostSeconds)
      contenders.push_back(&plan);
  std::ranges::stable_sort(
      contenders, {}, [](const Plan *plan) { return std::pair(classOf(*plan), plan->seconds()); });

  std::vector<Plan> evened;
  for (const Plan *plan : contenders) {
    if (classOf(*plan) != classOf(*contenders.front()))
      break;
    maker.meter.report("simplifying");
    const bool isTried = std::ssize(evened) < plansEvenedOut;
    evened.push_back(isTried ? Evener(maker, *plan, mostSeconds).run() : *plan);
  }
  return *std::ranges::min_element(evened, {}, [&](const Plan &plan) {
    return std::tuple(classOf(plan), unevenness(plan.split), settingsIn(plan, maker.training),
                      plan.chunks(), plan.seconds());
  });
}

} // namespace schedc::planner
