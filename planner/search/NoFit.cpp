#include "planner/search/NoFit.h"

#include "planner/search/Screen.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::planner {
namespace {

/// The fastest by screening alone, which is enough to show that something fits.
std::optional<Plan> quickPlan(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts) {
  constexpr int rows = 3; // Message buffers may yet keep the first from fitting.
  for (const Candidate &candidate : screen(maker, layouts, rows).fitting)
    if (Plan plan = maker.complete(*candidate.priced, candidate.pattern, candidate.split);
        plan.fits)
      return plan;
  return std::nullopt;
}

/// Why no layout has a schedule, whatever the memory, if that is so.
std::optional<Diagnostic> checkSchedules(const PlanMaker &maker,
                                         llvm::ArrayRef<PricedLayout> layouts) {
  const Training &training = maker.training;
  Refusal refusal;
  for (const PricedLayout &priced : layouts) {
    const Layout &layout = priced.layout;
    for (const Pattern pattern : maker.patternsFor(layout))
      if (maker.catalogue.footprintOf(pattern, layout.pipeline, layout.microbatches(training)))
        return std::nullopt;
    const auto patterns = maker.catalogue.patternsFor(layout.pipeline, training.model.depth());
    // Layouts without a pipeline come first, and their reason says least.
    if (!patterns.empty() && (!refusal || layout.pipeline > 1))
      refusal = refusalOf(maker.trainer, training, layout, patterns.front());
  }
  if (refusal)
    return cannotRun(maker.trainer, *refusal);
  return Diagnostic{Code::Limit, "no schedule can be tried on these layouts"}.note(
      "each has more stages than the layers can fill, or too many microbatches to search");
}

double leastMemoryOf(const Training &training, llvm::ArrayRef<PricedLayout> layouts) {
  double least = Costs::unlimited;
  for (const PricedLayout &priced : layouts)
    least = std::min(least, leastMemory(training, priced));
  return least;
}

/// Raises the limit step by step, and takes the fastest plan within each. The leanest of all may
/// crawl, so a tenth less memory is held to be worth a third more time and no more.
std::optional<Plan> nearestMiss(PlanMaker maker, llvm::ArrayRef<PricedLayout> layouts) {
  constexpr double step = 1.06;
  const auto badness = [](const Plan &plan) {
    return plan.seconds() * std::pow(plan.estimate.peakMemory(), 3);
  };
  maker.memoryLimit = std::max(maker.memoryLimit, leastMemoryOf(maker.training, layouts));
  std::optional<Plan> nearest;
  // Some plans need their microbatches' worth of memory, and others hardly more than the least.
  for (int round = 0; round < 200; ++round) {
    maker.memoryLimit *= step;
    if (nearest && maker.memoryLimit > nearMissFactor * nearest->estimate.peakMemory())
      break;
    if (std::optional<Plan> plan = quickPlan(maker, layouts))
      if (!nearest || badness(*plan) < badness(*nearest))
        nearest = std::move(plan);
  }
  return nearest;
}

/// Leaves out pipelines that never fill, or whose ranks have hardly a layer.
std::vector<PricedLayout> sensibleOf(const Training &training,
                                     llvm::ArrayRef<PricedLayout> layouts) {
  std::vector<PricedLayout> sensible;
  llvm::copy_if(layouts, std::back_inserter(sensible), [&](const PricedLayout &priced) {
    const int ranks = priced.layout.pipeline;
    return ranks <= priced.layout.microbatches(training) && 2 * ranks <= training.model.depth();
  });
  return sensible;
}

/// Tries changes of the request, and notes those that work.
class Remedies {
public:
  explicit Remedies(const PlanMaker &maker) : maker(maker), options(maker.options) {}

  std::vector<std::string> find(llvm::ArrayRef<PricedLayout> layouts,
                                const std::optional<Plan> &nearest) {
    trySmallerMargin(layouts, nearest);
    tryFreeingFlags();
    tryOtherTrainers();
    tryMoreGpus();
    if (!options.profile)
      tryShorterSequences();
    return std::move(notes);
  }

private:
  void note(llvm::StringRef change, const Training &training, const Plan &plan) {
    notes.push_back(text("it would fit {0}, at {1} s a step: {2}", change,
                         number(plan.seconds(), 4), describe(training, plan)));
  }

  bool tryOut(llvm::StringRef change, const Training &training, const PlanOptions &changed) {
    std::optional<Catalogue> own;
    const PlanMaker other{training,
                          changed,
                          changed.trainer.value_or(maker.trainer),
                          maker.memoryLimit,
                          changed.chunks == options.chunks ? maker.catalogue
                                                           : own.emplace(changed.chunks),
                          maker.meter};
    const auto layouts = llvm::expectedToOptional(
        layoutsFor(training, changed.fixed, other.trainer, changed.mayOffload));
    const std::optional<Plan> plan =
        layouts ? quickPlan(other, other.priceAll(*layouts)) : std::nullopt;
    if (plan)
      note(change, training, *plan);
    return plan.has_value();
  }

  void trySmallerMargin(llvm::ArrayRef<PricedLayout> layouts, std::optional<Plan> plan) {
    PlanMaker other = maker;
    other.memoryLimit = maker.training.gpu.usableMemory();
    if (!plan || plan->estimate.peakMemory() > other.memoryLimit)
      plan = quickPlan(other, layouts);
    if (plan)
      note(text("with --memory-margin {0}%",
                number(std::floor(100 * (1 - plan->estimate.peakMemory() / other.memoryLimit)))),
           maker.training, *plan);
  }

  void tryFreeingFlags() {
    const size_t before = notes.size();
    PlanOptions allFree = options;
    int freed = 0;
    const auto free = [&](llvm::StringRef flag, auto field) {
      if (!(options.fixed.*field))
        return;
      PlanOptions changed = options;
      (changed.fixed.*field).reset();
      (allFree.fixed.*field).reset();
      ++freed;
      tryOut(text("without {0}", flag), maker.training, changed);
    };
    free("--pp", &Fixed::pipeline);
    if (!options.profile) { // It holds only for the rest as they are.
      free("--tp", &Fixed::tensor);
      free("--cp", &Fixed::context);
      free("--ep", &Fixed::expert);
      free("--etp", &Fixed::expertTensor);
      free("--micro-batch", &Fixed::microBatch);
      free("--recompute", &Fixed::recompute);
      free("--optimizer-sharding", &Fixed::sharding);
      free("--ep-overlap", &Fixed::expertOverlap);
      turnOn("--no-flash-attention", &Training::hasFlashAttention);
      turnOn("--no-sequence-parallel", &Training::hasSequenceParallelism);
    }
    if (options.chunks) {
      PlanOptions changed = options;
      changed.chunks = allFree.chunks = std::nullopt;
      ++freed;
      tryOut("without --chunks", maker.training, changed);
    }
    if (notes.size() == before && freed > 1)
      tryOut("without the flags that fix the layout", maker.training, allFree);
  }

  void turnOn(llvm::StringRef flag, bool Training::*setting) {
    Training changed = maker.training;
    if (!std::exchange(changed.*setting, true))
      tryOut(text("without {0}", flag), changed, options);
  }

  void tryOtherTrainers() {
    for (const Trainer trainer : {Trainer::Schedc, Trainer::Megatron}) {
      PlanOptions changed = options;
      changed.trainer = trainer;
      changed.mayOffload = false;
      if (trainer != maker.trainer &&
          tryOut(text("with --trainer {0}", wordFor(trainer)), maker.training, changed))
        return;
    }
  }

  /// More replicas need a batch that they can share, so that may have to grow with them.
  void tryMoreGpus() {
    constexpr int mostDoublings = 10;
    for (const int batchFactor : {1, 2}) {
      Training changed = maker.training;
      for (int round = 0; round < mostDoublings; ++round) {
        changed.gpus *= 2;
        changed.globalBatch *= batchFactor;
        if (std::max(changed.gpus, changed.globalBatch) > mostCount)
          break;
        const std::string batch =
            batchFactor == 1 ? "" : text(" with --global-batch {0}", changed.globalBatch);
        if (mayHoldWeights(changed) &&
            tryOut(text("on {0} GPUs{1}", changed.gpus, batch), changed, options))
          return;
      }
    }
  }

  void tryShorterSequences() {
    constexpr int shortest = 512;
    Training changed = maker.training;
    while (mayHoldWeights(changed) && (changed.sequence /= 2) >= shortest)
      if (tryOut(text("with --seq-len {0}", changed.sequence), changed, options))
        return;
  }

  /// With nothing kept twice.
  bool mayHoldWeights(const Training &training) const {
    const Layout sharded{.sharding = Sharding::Fsdp};
    return workloadOf(training, sharded).whole().state <= maker.memoryLimit;
  }

  const PlanMaker &maker;
  const PlanOptions &options;
  std::vector<std::string> notes;
};

} // namespace

Diagnostic explainNoFit(const PlanMaker &maker, llvm::ArrayRef<PricedLayout> layouts) {
  if (std::optional<Diagnostic> failure = checkSchedules(maker, layouts))
    return std::move(*failure);
  const Training &training = maker.training;
  const double usable = training.gpu.usableMemory();
  Diagnostic failure{Code::Memory,
                     text("no plan fits on {0} of {1} usable GiB, with a margin of {2} GiB",
                          counted(training.gpus, "GPU"), number(usable / gibibyte, 4),
                          number((usable - maker.memoryLimit) / gibibyte, 4))};

  std::optional<Plan> nearest;
  if (const std::vector<PricedLayout> sensible = sensibleOf(training, layouts); !sensible.empty())
    nearest = nearestMiss(maker, sensible);
  if (!nearest)
    nearest = nearestMiss(maker, layouts);
  if (nearest) {
    failure.notes.push_back(text("the nearest miss, at {0} s a step, is {1}",
                                 number(nearest->seconds(), 4), describe(training, *nearest)));
    failure.notes.push_back("its " + explainOverflow(nearest->estimate, maker.memoryLimit));
  }
  if (const double least = leastMemoryOf(training, layouts); least > usable)
    failure.notes.push_back(text("any layout needs at least {0:F1} GiB", least / gibibyte));
  llvm::append_range(failure.notes, Remedies(maker).find(layouts, nearest));
  return failure;
}

} // namespace schedc::planner
