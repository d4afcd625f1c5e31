#include "planner/Plan.h"

#include "planner/search/NoFit.h"
#include "planner/search/Rank.h"
#include "planner/trainers/Torchtitan.h"
#include "tuner/Problem.h"

namespace schedc::planner {
namespace {

/// Refuses what is no part of a layout.
void checkOptions(const Training &training, const PlanOptions &options, Trainer trainer) {
  const Abilities &can = abilitiesOf(trainer);
  if (options.margin.on(training.gpu) >= training.gpu.usableMemory())
    abandon({Code::Usage, text("the memory margin leaves nothing of a GPU's {0} usable GiB",
                               number(training.gpu.usableMemory() / gibibyte, 4))});
  if (options.grain == Grain::HalfLayers && !can.cutsLayers)
    abandon(cannotRun(trainer, "its stages hold whole layers"));
  if (options.mayRecompute && !can.evicts)
    abandon(cannotRun(trainer, "--recompute without a value puts R into the schedule, which is for "
                               "schedc's runtime")
                .note("without the flag, the search tries the trainer's own recomputation"));
  if (options.mayOffload && !can.evicts && !can.offloadsModules)
    abandon(cannotRun(trainer, "it offloads no activations"));
  if ((options.mayRecompute || options.mayOffload) && can.evicts && !options.tunes)
    abandon({Code::Usage, "--recompute and --offload without a value are for the tuner, which "
                          "--no-tune turns off"});
}

class Planner {
public:
  Planner(const Training &training, const PlanOptions &options)
      : training(training), options(options), catalogue(options.chunks), meter(options),
        maker{training,
              options,
              options.trainer.value_or(Trainer::Schedc),
              training.gpu.usableMemory() - options.margin.on(training.gpu),
              catalogue,
              meter} {}

  Planning run() {
    checkOptions(training, options, maker.trainer);
    const std::vector<Layout> considered =
        orAbandon(layoutsFor(training, options.fixed, maker.trainer, options.mayOffload));
    const std::vector<PricedLayout> layouts = maker.priceAll(considered);
    const bool tunes = options.tunes && abilitiesOf(maker.trainer).runsAnySchedule;
    const Ranking ranking = rank(maker, layouts, {options.rows, tunes});
    if (ranking.plans.empty())
      abandon(explainNoFit(maker, layouts));

    result.trainer = options.trainer;
    result.layouts = static_cast<int>(considered.size());
    result.simulated = meter.simulated;
    result.ranked = ranking.plans;
    result.passedOver = ranking.passedOver;
    result.nearMisses = nearMissesOf(maker, ranking);
    const Pattern pattern = patternLike(result.winner(), ranking);
    addComparisons(pattern);
    if (!options.trainer) {
      addTorchtitan(pattern);
      addMegatron();
    } else if (options.trainer == Trainer::Torchtitan) {
      result.forTorchtitan = result.winner();
    } else if (options.trainer == Trainer::Megatron) {
      result.forMegatron = result.winner();
    }
    return std::move(result);
  }

private:
  /// A tuned order suits only its own split, so another split starts again from the library.
  static Pattern patternLike(const Plan &plan, const Ranking &ranking) {
    if (plan.scheduleName != tunedScheduleName)
      return Catalogue::patternNamed(plan.scheduleName, plan.chunks());
    for (const auto *candidates : {&ranking.screening.fitting, &ranking.screening.misses})
      for (const Candidate &candidate : *candidates)
        if (candidate.priced->layout == plan.layout && candidate.pattern.chunks == plan.chunks())
          return candidate.pattern;
    return {usualSchedule(plan.chunks()), plan.chunks()};
  }

  void addComparisons(Pattern pattern) {
    const Plan &winner = result.winner();
    Layout layout = winner.layout;
    if (layout.expertOverlap == ExpertOverlap::InCells) // The baseline has no such cells.
      layout.expertOverlap = ExpertOverlap::None;
    const PricedLayout priced = maker.price(layout);
    const Pattern usual = {usualSchedule(1), 1};
    result.balancedBaseline = maker.refine(priced, usual, options.grain);
    // The split that overflows least may be absurdly slow.
    if (!result.balancedBaseline.fits)
      result.balancedBaseline = maker.complete(
          priced, usual, balancedSplit(priced.workload, result.balancedBaseline.source->shape()));
    result.evenBaseline =
        maker.complete(priced, usual, evenSplit(training.model.depth(), layout.pipeline));

    if (options.grain == Grain::Layers && abilitiesOf(maker.trainer).cutsLayers)
      if (Plan finer = maker.refine(maker.price(winner.layout), pattern, Grain::HalfLayers);
          finer.fits && finer.split.cutsLayers() &&
          (1 + simplicityTolerance) * finer.seconds() < winner.seconds())
        result.inHalfLayers = std::move(finer);
  }

  /// A short search for another trainer than the winner's.
  std::optional<Plan> bestFor(Trainer trainer, const Fixed &fixed, Catalogue &schedules) {
    const PlanMaker other{training, options, trainer, maker.memoryLimit, schedules, meter};
    const auto layouts =
        llvm::expectedToOptional(layoutsFor(training, fixed, trainer, options.mayOffload));
    if (!layouts)
      return std::nullopt;
    const std::vector<Plan> plans = rank(other, other.priceAll(*layouts), {}).plans;
    return plans.empty() ? std::nullopt : std::optional(plans.front());
  }

  void addTorchtitan(Pattern pattern) {
    const Plan &winner = result.winner();
    const Layout nearest = nearestInTorchtitan(training, winner.layout);
    const PricedLayout priced = maker.price(nearest);
    result.forTorchtitan = winner.split.cutsLayers() || winner.evicts()
                               ? maker.refine(priced, pattern, Grain::Layers)
                               : maker.withOrderOf(winner, priced, winner.split);
    if (!result.forTorchtitan->fits || torchtitanRefusal(training, winner.layout)) {
      if (std::optional<Plan> best = bestFor(Trainer::Torchtitan, fixedFor(nearest), catalogue)) {
        result.forTorchtitan = std::move(best);
        return;
      }
    }
    if (nearest.expert != winner.layout.expert) {
      Layout cut = nearest;
      cut.expert = winner.layout.expert;
      cut.expertTensor = winner.layout.expertTensor;
      if (cut.expertTensorDegree() == cut.tensor)
        result.forOldTorchtitan =
            maker.withOrderOf(*result.forTorchtitan, maker.price(cut), result.forTorchtitan->split);
    }
  }

  /// The user's flags, as `nearest` has them in torchtitan's terms.
  Fixed fixedFor(const Layout &nearest) const {
    const Fixed &given = options.fixed;
    return {.tensor = given.tensor,
            .context = given.context,
            .pipeline = given.pipeline,
            .expert = given.expert ? std::optional(nearest.expert) : std::nullopt,
            .microBatch = given.microBatch,
            .recompute = given.recompute ? std::optional(nearest.recompute) : std::nullopt};
  }

  void addMegatron() {
    result.forMegatron = bestFor(Trainer::Megatron, options.fixed, catalogue);
    if (!result.forMegatron && options.chunks > 1) { // It may be unable to interleave this batch.
      Catalogue withOneChunk(1);
      result.forMegatron = bestFor(Trainer::Megatron, options.fixed, withOneChunk);
    }
  }

  const Training &training;
  const PlanOptions &options;
  Catalogue catalogue;
  ProgressMeter meter;
  const PlanMaker maker;
  Planning result;
};

} // namespace

llvm::Expected<Plan> planOf(const Training &training, const PricedLayout &priced,
                            std::string scheduleName, Forecaster::SourceRef source, Split split,
                            std::optional<double> memoryLimit) {
  llvm::Expected<Estimate> result = estimate(training, priced.workload, split, *source);
  if (!result)
    return result.takeError();
  const double limit = memoryLimit.value_or(training.gpu.usableMemory());
  const bool fits = fitsWithin(result->peakMemory(), limit);
  SplitModel model{priced.workload, split, source->shape().rankOfStage, limit};
  return Plan{priced.layout,
              std::move(scheduleName),
              std::move(source),
              std::move(split),
              std::move(*result),
              fits,
              limit,
              std::move(model)};
}

llvm::Expected<Planning> plan(const Training &training, const PlanOptions &options) {
  return attempt([&] { return Planner(training, options).run(); });
}

std::string describe(const Training &training, const Plan &plan) {
  const Layout &layout = plan.layout;
  std::string settings =
      text("micro-batch {0}, recompute {1}", layout.microBatch, layout.recompute.str());
  if (!layout.offloaded.empty())
    settings += ", offload " + layout.offloaded.str();
  if (layout.expertOverlap != ExpertOverlap::None)
    settings += ", ep-overlap";
  return text("{0}, {1}, sharding {2}, {3} with {4}", degreesOf(training, layout), settings,
              wordFor(layout.sharding), plan.scheduleName, counted(plan.chunks(), "chunk"));
}

} // namespace schedc::planner
