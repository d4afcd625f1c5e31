#include "planner/Layouts.h"

#include "planner/Split.h"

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

llvm::Expected<std::vector<Layout>> layoutsFor(const Training &training, const Fixed &fixed) {
  const int gpus = training.gpus;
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
  vary(layouts, &Layout::expert, fixed.expert, [&](const Layout &layout) {
    return divisorsOf(training.model.experts(), layout.replicas(training));
  });
  vary(layouts, &Layout::microBatch, fixed.microBatch,
       [&](const Layout &) { return divisorsOf(training.globalBatch, largestMicroBatch); });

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

  // Flash attention keeps no scores, so it leaves selective recomputation nothing to save.
  vary(layouts, &Layout::recompute, fixed.recompute, [&](const Layout &) {
    return training.hasFlashAttention
               ? std::vector{Recompute::none(), Recompute::full()}
               : std::vector{Recompute::none(), Recompute::selective(), Recompute::full()};
  });
  // Sharding the optimizer costs nothing, and in a pipeline FSDP comes to the same.
  vary(layouts, &Layout::sharding, fixed.sharding, [&](const Layout &layout) {
    return layout.pipeline == 1 && layout.replicas(training) > 1
               ? std::vector{Sharding::Zero1, Sharding::Fsdp}
               : std::vector{Sharding::Zero1};
  });
  return layouts;
}

} // namespace schedc::planner
