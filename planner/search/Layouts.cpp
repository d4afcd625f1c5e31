#include "planner/search/Layouts.h"

#include "planner/Split.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

constexpr int largestMicroBatch = 16;
constexpr int largestTensorGroup = 16;
/// Context parallelism leaves each GPU at least this much of a sequence.
constexpr int leastTokens = 2048;

std::vector<int> divisorsOf(int whole, int most) {
  std::vector<int> divisors = {1};
  for (int divisor = 2; divisor <= std::min(whole, most); ++divisor)
    if (whole % divisor == 0)
      divisors.push_back(divisor);
  return divisors;
}

/// Replaces each layout by one for each value of `field`: the fixed one, or those of `valuesFor`.
template <typename Value, typename Values>
void vary(std::vector<Layout> &layouts, Value Layout::*field, std::optional<Value> fixed,
          Values valuesFor) {
  std::vector<Layout> varied;
  for (const Layout &layout : layouts)
    for (const Value value : fixed ? std::vector{*fixed} : valuesFor(layout))
      varied.emplace_back(layout).*field = value;
  layouts = std::move(varied);
}

/// All but the ways to spare memory and to hide traffic. Some fail `checkLayout`.
std::vector<Layout> degreesFor(const Training &training, const Fixed &fixed, const Abilities &can) {
  const int gpus = training.gpus;
  const int experts = training.model.experts();
  std::vector<Layout> layouts = {fixed.completed()};
  vary(layouts, &Layout::tensor, fixed.tensor, [&](const Layout &) {
    return divisorsOf(gpus, std::min(training.gpu.perNode, largestTensorGroup));
  });
  vary(layouts, &Layout::pipeline, fixed.pipeline, [&](const Layout &layout) {
    return divisorsOf(gpus / layout.tensor, mostStages(training.model.depth()));
  });
  vary(layouts, &Layout::context, fixed.context, [&](const Layout &layout) {
    return divisorsOf(layout.replicas(training), training.sequence / leastTokens);
  });
  // An ep that is given means what it does in `estimate`, where etp is tp unless it is given too.
  if (!fixed.expertTensor && experts > 0)
    vary(layouts, &Layout::expertTensor, {}, [&](const Layout &layout) {
      using Degrees = std::vector<std::optional<int>>;
      if (!can.cutsExperts)
        return Degrees{1};
      return fixed.expert || layout.tensor == 1 ? Degrees{std::nullopt} : Degrees{1, std::nullopt};
    });
  vary(layouts, &Layout::expert, fixed.expert, [&](const Layout &layout) {
    return divisorsOf(experts, gpus / layout.pipeline / layout.expertTensorDegree());
  });
  vary(layouts, &Layout::microBatch, fixed.microBatch,
       [&](const Layout &) { return divisorsOf(training.globalBatch, largestMicroBatch); });
  return layouts;
}

/// Modules to recompute: those that cost least for what they free, then each kind of MLP as well.
std::vector<Modules> moduleChoices(const Training &training) {
  using enum Module;
  const Modules present = modulesOf(training.model);
  const auto ifPresent = [&](Module module) {
    return present.has(module) ? Modules{module} : Modules{};
  };
  const Modules mixers = (training.hasFlashAttention ? Modules{} : Modules{CoreAttn}) |
                         Modules{Layernorm} | ifPresent(MlaUpProj);
  const Modules cheap = mixers | ifPresent(MoeAct);
  std::vector<Modules> choices = {cheap};
  if (present.has(Mlp))
    choices.push_back(cheap | Modules{Mlp});
  if (present.has(Moe))
    choices.push_back(mixers | Modules{Moe} | ifPresent(Mlp));
  return choices;
}

std::vector<Recompute> recomputeChoices(const Training &training, const Layout &layout,
                                        const Abilities &can, llvm::ArrayRef<Modules> modules) {
  std::vector<Recompute> choices = {Recompute::none()};
  // Flash attention keeps no scores, so it leaves selective recomputation nothing to save.
  if (!training.hasFlashAttention)
    choices.push_back(Recompute::selective());
  if (can.recomputesParts) {
    for (const Modules some : modules)
      choices.push_back({.modules = some});
    for (const int layers : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96})
      if (layers * layout.pipeline < training.model.depth())
        choices.push_back(Recompute::full(layers));
  }
  choices.push_back(Recompute::full());
  return choices;
}

std::vector<Modules> offloadChoices(const Training &training) {
  using enum Module;
  const Modules attention = {QkvLinear, CoreAttn, AttnProj};
  const Modules experts = {ExpertFc1, MoeAct};
  if (training.model.experts() == 0)
    return {{}, attention};
  return {{}, attention, experts, attention | experts};
}

void varySettings(std::vector<Layout> &layouts, const Training &training, const Fixed &fixed,
                  const Abilities &can, bool mayOffload) {
  const std::vector<Modules> modules = moduleChoices(training);
  vary(layouts, &Layout::recompute, fixed.recompute,
       [&](const Layout &layout) { return recomputeChoices(training, layout, can, modules); });
  if (mayOffload && can.offloadsModules)
    vary(layouts, &Layout::offloaded, fixed.offloaded,
         [&](const Layout &) { return offloadChoices(training); });
  // Sharding the optimizer costs nothing, so no sharding is not worth a look.
  vary(layouts, &Layout::sharding, fixed.sharding, [&](const Layout &layout) {
    std::vector choices = {can.shardings.front()};
    if (layout.replicas(training) > 1 &&
        llvm::is_contained(llvm::drop_begin(can.shardings), Sharding::Fsdp))
      choices.push_back(Sharding::Fsdp);
    return choices;
  });
  // Pairing takes one flag. Overlapped cells take code of the user's, and so must be asked for.
  std::optional<ExpertOverlap> overlap = fixed.expertOverlap;
  if (overlap == ExpertOverlap::Paired && can.expertOverlap == ExpertOverlap::InCells)
    overlap = ExpertOverlap::InCells;
  vary(layouts, &Layout::expertOverlap, overlap, [&](const Layout &layout) {
    return can.expertOverlap == ExpertOverlap::Paired && layout.expert > 1
               ? std::vector{ExpertOverlap::None, ExpertOverlap::Paired}
               : std::vector{ExpertOverlap::None};
  });
}

/// The commonest reason is the likeliest to be about a setting that the user has chosen.
Diagnostic explainRefusals(Trainer trainer, const std::map<std::string, int> &counts) {
  constexpr int othersShown = 2;
  std::vector<std::pair<std::string, int>> reasons(counts.begin(), counts.end());
  std::ranges::stable_sort(reasons, std::greater(), &std::pair<std::string, int>::second);
  Diagnostic failure = cannotRun(trainer, reasons.front().first);
  for (const auto &[reason, count] : llvm::ArrayRef(reasons).drop_front().take_front(othersShown))
    failure.notes.push_back("in other layouts, " + reason);
  return failure;
}

} // namespace

Layout Fixed::completed() const {
  const Layout usual;
  return {tensor.value_or(usual.tensor),
          context.value_or(usual.context),
          pipeline.value_or(usual.pipeline),
          expert.value_or(usual.expert),
          microBatch.value_or(usual.microBatch),
          recompute.value_or(usual.recompute),
          sharding.value_or(usual.sharding),
          expertTensor,
          expertOverlap.value_or(usual.expertOverlap),
          offloaded.value_or(usual.offloaded)};
}

llvm::Expected<std::vector<Layout>> layoutsFor(const Training &training, const Fixed &fixed,
                                               Trainer trainer, bool mayOffload) {
  std::vector<Layout> layouts = degreesFor(training, fixed, abilitiesOf(trainer));
  // The deepest pipeline has few replicas, and so asks little of the batch.
  const Layout example = *std::ranges::max_element(layouts, {}, [](const Layout &layout) {
    return std::pair(-layout.microBatch * int64_t{layout.expert}, layout.pipeline);
  });
  std::erase_if(layouts,
                [&](const Layout &layout) { return checkLayout(training, layout).has_value(); });
  if (layouts.empty())
    return refuse(
        Diagnostic{Code::Usage, "no layout suits these GPUs, this model and this batch"}.note(
            "for example, " + checkLayout(training, example)->message));

  varySettings(layouts, training, fixed, abilitiesOf(trainer), mayOffload);
  std::map<std::string, int> refusals;
  std::erase_if(layouts, [&](const Layout &layout) {
    const Refusal refusal = refusalOf(trainer, training, layout);
    if (refusal)
      ++refusals[*refusal];
    return refusal.has_value();
  });
  if (layouts.empty())
    return refuse(explainRefusals(trainer, refusals));
  return layouts;
}

} // namespace schedc::planner
