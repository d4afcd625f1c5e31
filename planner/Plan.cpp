#include "planner/Plan.h"

#include "planner/Megatron.h"
#include "planner/Screen.h"
#include "planner/Torchtitan.h"
#include "tuner/Tune.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

constexpr int schedulesForEachRow = 3;
constexpr int nearMissesTried = 12;
constexpr int nearMissesShown = 5;
constexpr int megatronPlansTried = 4;
constexpr int plansTuned = 3;
/// In actions simulated for each plan.
constexpr int64_t splitEffort = 500'000;
constexpr int64_t tuningEffort = 3'000'000;
/// With fewer passes over its schedule than this, tuning is not worth starting.
constexpr int64_t leastTuningPasses = 20;

bool beats(const Plan &challenger, const Plan &holder) {
  return challenger.fits && !meets(holder.seconds(), challenger.seconds());
}

/// Keeps the first plan of each layout, and at most `most`.
void keepDistinct(std::vector<Plan> &plans, int most) {
  std::vector<Plan> kept;
  for (Plan &plan : plans)
    if (std::ssize(kept) < most &&
        !llvm::is_contained(llvm::map_range(kept, std::mem_fn(&Plan::layout)), plan.layout))
      kept.push_back(std::move(plan));
  plans = std::move(kept);
}

class Planner {
public:
  Planner(const Training &training, const PlanOptions &options)
      : training(training), options(options), limit(training.gpu.usableMemory()),
        catalogue(options.chunks) {
    for (const Layout &layout : orAbandon(layoutsFor(training, options.fixed)))
      layouts.push_back(price(layout));
  }

  Planning run() {
    candidates = screen(training, layouts, catalogue, options.rows);
    Planning result;
    result.layouts = static_cast<int>(layouts.size());
    result.simulated = static_cast<int>(candidates.size());
    for (const Candidate *finalist : finalists()) {
      Plan plan = refine(*finalist->priced, finalist->pattern, options.grain);
      (plan.fits ? result.ranked : result.nearMisses).push_back(std::move(plan));
    }
    result.forMegatron = bestForMegatron();
    if (result.forMegatron)
      result.ranked.push_back(*result.forMegatron);
    rank(result);
    if (result.ranked.empty())
      abandon(explainFailure(result.nearMisses));
    if (options.tunes) {
      for (Plan &plan : llvm::MutableArrayRef(result.ranked).take_front(plansTuned))
        reorder(plan);
      rank(result);
    }
    addComparisons(result);
    return result;
  }

private:
  PricedLayout price(const Layout &layout) const {
    PricedLayout priced{layout, workloadOf(training, layout)};
    if (options.profile)
      applyProfile(*options.profile, priced.workload);
    return priced;
  }

  /// The fastest few schedules of the fastest layouts that fit, and the nearest of the misses that
  /// are faster still, since a split that spares memory may save them.
  std::vector<const Candidate *> finalists() const {
    std::vector<const Candidate *> chosen;
    std::vector<const Candidate *> misses;
    std::map<const PricedLayout *, int> taken;
    for (const Candidate &candidate : candidates) {
      const bool isNewRow = !taken.contains(candidate.priced);
      if (isNewRow && std::ssize(taken) == options.rows)
        continue;
      if (candidate.peakMemory <= limit && taken[candidate.priced]++ < schedulesForEachRow)
        chosen.push_back(&candidate);
      else if (candidate.peakMemory > limit && isNewRow)
        misses.push_back(&candidate);
    }
    std::ranges::stable_sort(misses, {}, &Candidate::peakMemory);
    for (const Candidate *miss : llvm::ArrayRef(misses).take_front(nearMissesTried))
      if (chosen.empty() || miss->peakMemory <= nearMissFactor * limit)
        chosen.push_back(miss);
    return chosen;
  }

  Plan complete(const PricedLayout &priced, std::string name, Forecaster::SourceRef source,
                Split split) const {
    return orAbandon(
        planOf(training, priced, std::move(name), std::move(source), std::move(split)));
  }

  Plan refine(const PricedLayout &priced, Pattern pattern, Grain grain) {
    const int ranks = priced.layout.pipeline;
    const int microbatches = priced.layout.microbatches(training);
    const std::optional<Forecaster> forecaster =
        catalogue.forecasterOf(pattern, ranks, microbatches);
    Forecaster::SourceRef source = catalogue.sourceOf(pattern, ranks, microbatches);
    if (!forecaster || !source)
      abandon({Code::Limit, text("{0} cannot be planned with {1} and {2}", quote(pattern.name),
                                 counted(ranks, "rank"), counted(microbatches, "microbatch"))});
    const FoundSplit found = searchSplit(priced.workload, *forecaster, {grain, limit, splitEffort});
    return complete(priced, pattern.name.str(), std::move(source), found.split);
  }

  /// The tuner shortens the pipeline, which need not shorten the step, so its result is judged
  /// again.
  void reorder(Plan &plan) const {
    const int64_t passes = tuningEffort / std::ssize(plan.source->schedule()->steps);
    if (plan.layout.pipeline == 1 || passes < leastTuningPasses ||
        plan.chunks() > limits::tunedChunks)
      return;
    Tuned tuned = orAbandon(tune({plan.source->shape(), plan.estimate.costs, limit},
                                 {.seconds = Costs::unlimited, .iterations = passes}));
    Plan reordered = complete(price(plan.layout), "tuned",
                              std::make_shared<const Source>(std::move(tuned.source)), plan.split);
    if (beats(reordered, plan))
      plan = std::move(reordered);
  }

  std::optional<Plan> bestForMegatron() {
    std::optional<Plan> best;
    int tried = 0;
    for (const Candidate &candidate : candidates) {
      if (!candidate.suitsMegatron || candidate.peakMemory > limit)
        continue;
      if (++tried > megatronPlansTried)
        break;
      Plan plan = refine(*candidate.priced, candidate.pattern, Grain::Layers);
      if (plan.fits && (!best || plan.seconds() < best->seconds()))
        best = std::move(plan);
    }
    return best;
  }

  void rank(Planning &result) const {
    std::ranges::stable_sort(result.ranked, {}, [](const Plan &plan) {
      return rankingKey(plan.seconds(), plan.estimate.peakMemory());
    });
    keepDistinct(result.ranked, options.rows);

    std::erase_if(result.nearMisses, [&](const Plan &miss) {
      return llvm::any_of(result.ranked, [&](const Plan &row) {
        return row.seconds() <= miss.seconds() &&
               (row.layout == miss.layout || &row == &result.ranked.back());
      });
    });
    std::ranges::stable_sort(result.nearMisses, {},
                             [](const Plan &plan) { return plan.estimate.peakMemory(); });
    keepDistinct(result.nearMisses, nearMissesShown);
  }

  Diagnostic explainFailure(llvm::ArrayRef<Plan> misses) const {
    Diagnostic failure{Code::Memory,
                       text("no plan fits on {0} of {1} usable GiB", counted(training.gpus, "GPU"),
                            number(limit / gibibyte, 4))};
    for (const Plan &miss : misses)
      failure.notes.push_back(describe(training, miss) + ": " +
                              explainOverflow(miss.estimate, limit));
    if (!misses.empty())
      return failure;

    const auto needs = [&](const PricedLayout &priced) { return leastMemory(training, priced); };
    const PricedLayout &leanest = *std::ranges::min_element(layouts, {}, needs);
    if (needs(leanest) > limit)
      return std::move(failure).note(text("the leanest layout, {0}, needs at least {1:F1} GiB",
                                          degreesOf(training, leanest.layout),
                                          needs(leanest) / gibibyte));
    return Diagnostic{Code::Limit, "no schedule can be tried on the layouts that might fit"}.note(
        "each has more stages than the layers can fill, or too many microbatches to search");
  }

  void addComparisons(Planning &result) {
    const Plan &winner = result.winner();
    const PricedLayout priced = price(winner.layout);
    result.balancedBaseline = refine(priced, {usualSchedule(1), 1}, options.grain);
    result.evenBaseline =
        complete(priced, result.balancedBaseline.scheduleName, result.balancedBaseline.source,
                 evenSplit(training.model.depth(), winner.layout.pipeline));

    // Screening goes by balanced splits, and so misses a plan that only its own split makes fit.
    if (const Plan &usual = result.balancedBaseline;
        usual.fits && !usual.split.cutsLayers() && megatronCanRun(training, usual.layout, 1) &&
        (!result.forMegatron || usual.seconds() < result.forMegatron->seconds()))
      result.forMegatron = usual;

    // A tuned order suits only its own split, so another split starts again from the library.
    const Pattern pattern = bestPatternFor(winner.layout);
    if (options.grain == Grain::Layers)
      if (Plan finer = refine(priced, pattern, Grain::HalfLayers);
          finer.split.cutsLayers() && beats(finer, winner))
        result.inHalfLayers = std::move(finer);

    Layout underFsdp = winner.layout;
    underFsdp.sharding = Sharding::Fsdp;
    const PricedLayout sharded = price(underFsdp);
    result.forTorchtitan = winner.split.cutsLayers() ? refine(sharded, pattern, Grain::Layers)
                                                     : complete(sharded, winner.scheduleName,
                                                                winner.source, winner.split);
    if (torchtitanRefusal(training, winner.layout))
      result.forTorchtitan = bestForTorchtitan().value_or(result.forTorchtitan);
  }

  /// A search of its own, since the first one stops before it reaches slow layouts.
  std::optional<Plan> bestForTorchtitan() {
    std::vector<PricedLayout> suitable;
    for (const PricedLayout &priced : layouts) {
      Layout layout = priced.layout;
      layout.sharding = Sharding::Fsdp;
      if (!torchtitanRefusal(training, layout) &&
          (suitable.empty() || suitable.back().layout != layout))
        suitable.push_back(price(layout));
    }
    for (const Candidate &candidate : screen(training, suitable, catalogue, 1))
      if (candidate.peakMemory <= limit)
        if (Plan plan = refine(*candidate.priced, candidate.pattern, Grain::Layers); plan.fits)
          return plan;
    return std::nullopt;
  }

  /// The fastest that fits, or else the leanest. Requires a layout that was screened.
  Pattern bestPatternFor(const Layout &layout) const {
    return std::ranges::min_element(candidates, {},
                                    [&](const Candidate &candidate) {
                                      return std::pair(candidate.priced->layout != layout,
                                                       std::max(candidate.peakMemory, limit));
                                    })
        ->pattern;
  }

  const Training &training;
  const PlanOptions &options;
  const double limit;
  Catalogue catalogue;
  std::vector<PricedLayout> layouts;
  std::vector<Candidate> candidates;
};

} // namespace

llvm::Expected<Plan> planOf(const Training &training, const PricedLayout &priced,
                            std::string scheduleName, Forecaster::SourceRef source, Split split) {
  llvm::Expected<Estimate> result = estimate(training, priced.workload, split, *source);
  if (!result)
    return result.takeError();
  const bool fits = fitsWithin(result->peakMemory(), training.gpu.usableMemory());
  SplitModel model{priced.workload, split, source->shape().rankOfStage,
                   training.gpu.usableMemory()};
  return Plan{priced.layout,    std::move(scheduleName), std::move(source),
              std::move(split), std::move(*result),      fits,
              std::move(model)};
}

llvm::Expected<Planning> plan(const Training &training, const PlanOptions &options) {
  return attempt([&] { return Planner(training, options).run(); });
}

std::string describe(const Training &training, const Plan &plan) {
  return text("{0}, micro-batch {1}, recompute {2}, sharding {3}, {4} with {5}",
              degreesOf(training, plan.layout), plan.layout.microBatch, plan.layout.recompute.str(),
              wordFor(plan.layout.sharding), plan.scheduleName, counted(plan.chunks(), "chunk"));
}

} // namespace schedc::planner
