#include "planner/search/PlanMaker.h"

#include "compiler/lowering/PlanCollectives.h"
#include "tuner/Tune.h"

namespace schedc::planner {
namespace {

/// In actions simulated for each plan.
constexpr int64_t splitEffort = 500'000;
constexpr int64_t tuningEffort = 3'000'000;
/// With fewer passes over its schedule than this, tuning is not worth starting.
constexpr int64_t leastTuningPasses = 20;

[[noreturn]] void abandonShape(const Training &training, const Layout &layout, Pattern pattern) {
  abandon({Code::Limit, text("{0} cannot be planned with {1} and {2}", quote(pattern.name),
                             counted(layout.pipeline, "rank"),
                             counted(layout.microbatches(training), "microbatch"))});
}

} // namespace

Layout rowOf(Layout layout) {
  layout.recompute = {};
  layout.offloaded = {};
  layout.expertOverlap = {};
  if (layout.pipeline > 1)
    layout.sharding = {};
  return layout;
}

void ProgressMeter::report(llvm::StringRef activity) {
  if (options.stop && *options.stop)
    abandon({Code::Runtime, "the search was interrupted"});
  if (!options.onProgress || Clock::now() < nextReport)
    return;
  options.onProgress(
      {std::chrono::duration<double>(Clock::now() - start).count(), activity, simulated});
  nextReport = Clock::now() + std::chrono::milliseconds(100);
}

PricedLayout PlanMaker::price(const Layout &layout) const {
  PricedLayout priced{layout, workloadOf(training, layout)};
  if (options.profile)
    applyProfile(*options.profile, priced.workload);
  return priced;
}

std::vector<PricedLayout> PlanMaker::priceAll(llvm::ArrayRef<Layout> layouts) const {
  constexpr double slack = 1.25;
  std::map<Layout, double> stateOfRow;
  double least = Costs::unlimited;
  for (const Layout &layout : layouts) {
    if (const auto [row, isNew] = stateOfRow.try_emplace(rowOf(layout)); isNew) {
      meter.report("pricing layouts");
      row->second = workloadOf(training, layout).whole().state / layout.pipeline;
      least = std::min(least, row->second);
    }
  }
  std::vector<PricedLayout> priced;
  for (const Layout &layout : layouts) {
    meter.report("pricing layouts");
    if (stateOfRow[rowOf(layout)] <= std::max(slack * least, training.gpu.usableMemory()))
      priced.push_back(price(layout));
  }
  return priced;
}

std::vector<Pattern> PlanMaker::patternsFor(const Layout &layout) const {
  std::vector<Pattern> patterns = catalogue.patternsFor(layout.pipeline, training.model.depth());
  // In a pipeline, FSDP saves memory only on the stages that a rank does not keep gathered.
  const bool choseFsdp = layout.pipeline > 1 && !options.fixed.sharding &&
                         layout.sharding != abilitiesOf(trainer).shardings.front();
  std::erase_if(patterns, [&](Pattern pattern) {
    return (choseFsdp && pattern.chunks <= defaultGatheredStages) ||
           refusalOf(trainer, training, layout, pattern).has_value();
  });
  return patterns;
}

Forecaster PlanMaker::forecasterOf(const Layout &layout, Pattern pattern) const {
  std::optional<Forecaster> forecaster =
      catalogue.forecasterOf(pattern, layout.pipeline, layout.microbatches(training));
  if (!forecaster)
    abandonShape(training, layout, pattern);
  return std::move(*forecaster);
}

Plan PlanMaker::complete(const PricedLayout &priced, Pattern pattern, Split split) const {
  const Layout &layout = priced.layout;
  Forecaster::SourceRef source =
      catalogue.sourceOf(pattern, layout.pipeline, layout.microbatches(training));
  if (!source)
    abandonShape(training, layout, pattern);
  return orAbandon(planOf(training, priced, pattern.name.str(), std::move(source), std::move(split),
                          memoryLimit));
}

Plan PlanMaker::withOrderOf(const Plan &plan, const PricedLayout &priced, Split split) const {
  return orAbandon(
      planOf(training, priced, plan.scheduleName, plan.source, std::move(split), memoryLimit));
}

Plan PlanMaker::refine(const PricedLayout &priced, Pattern pattern, Grain grain,
                       std::optional<Split> start) const {
  meter.report("searching splits");
  const FoundSplit found = searchSplit(priced.workload, forecasterOf(priced.layout, pattern),
                                       {grain, memoryLimit, splitEffort, std::move(start)});
  return complete(priced, pattern, found.split);
}

std::optional<Plan> PlanMaker::reorder(const Plan &plan) const {
  const int64_t passes = tuningEffort / std::ssize(plan.source->schedule()->steps);
  // Only the tuner can save a plan that does not fit, so then a few passes are worth while.
  if (plan.layout.pipeline == 1 || passes < (plan.fits ? leastTuningPasses : 2) ||
      plan.chunks() > limits::tunedChunks)
    return std::nullopt;
  llvm::Expected<Tuned> tuned =
      tune({.shape = plan.source->shape(),
            .costs = plan.estimate.costs,
            .memoryLimit = memoryLimit,
            .mayOffload = mayEvict() && options.mayOffload,
            .mayRecompute = mayEvict() && options.mayRecompute},
           {.seconds = Costs::unlimited,
            .iterations = passes,
            .onProgress = [&](const TuningProgress &) { meter.report("tuning"); }});
  if (!tuned) {
    Diagnostic failure = diagnosticOf(tuned.takeError());
    if (failure.code != Code::Memory)
      abandon(std::move(failure));
    return std::nullopt;
  }
  // The tuner shortens the pipeline, which need not shorten the step, so it is judged again.
  Plan reordered = orAbandon(planOf(training, price(plan.layout), tunedScheduleName.str(),
                                    std::make_shared<const Source>(std::move(tuned->source)),
                                    plan.split, memoryLimit));
  return reordered.fits ? std::optional(std::move(reordered)) : std::nullopt;
}

} // namespace schedc::planner
