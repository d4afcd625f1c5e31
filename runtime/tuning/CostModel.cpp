#include "runtime/tuning/CostModel.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc {
namespace {

using Sizes = llvm::ArrayRef<std::vector<MicrobatchSize>>;
/// A number for each microbatch.
using Amounts = std::vector<double>;

template <typename Curve> Amounts dearestOf(const Curve &curve, Sizes sizes) {
  Amounts amounts(sizes.front().size());
  for (const std::vector<MicrobatchSize> &ofPipeline : sizes)
    for (auto &&[amount, size] : llvm::zip_equal(amounts, ofPipeline))
      amount = std::max(amount, curve.at(size));
  return amounts;
}

/// Costs have one scale for all of a stage's times, which follows its F and its backward.
Amounts setTimes(const StageModel &model, Sizes sizes, StageCosts &costs) {
  const auto curveOf = [&](Pass pass) { return model.seconds[static_cast<size_t>(pass)]; };
  const auto meanOf = [&](Pass pass, double otherwise) {
    const Amounts times = dearestOf(curveOf(pass), sizes);
    const double sum = std::accumulate(times.begin(), times.end(), 0.0);
    return curveOf(pass).isKnown() ? sum / static_cast<double>(times.size()) : otherwise;
  };
  costs.forward = meanOf(Pass::Forward, 0);
  costs.recompute = meanOf(Pass::Recompute, costs.forward);
  costs.backward = meanOf(Pass::Backward, meanOf(Pass::Input, 0) + meanOf(Pass::Weight, 0));
  costs.backwardInput = meanOf(Pass::Input, costs.backward / 2);
  costs.backwardWeight = meanOf(Pass::Weight, costs.backward / 2);

  TimeCurve whole;
  for (const Pass pass : {Pass::Forward, Pass::Backward, Pass::Input, Pass::Weight})
    for (auto &&[sum, factor] : llvm::zip_equal(whole.factors, curveOf(pass).factors))
      sum += factor;
  Amounts scale = dearestOf(whole, sizes);
  const double mean =
      std::accumulate(scale.begin(), scale.end(), 0.0) / static_cast<double>(scale.size());
  for (double &factor : scale)
    factor = mean > 0 ? factor / mean : 1;
  return scale;
}

/// There is one scale for all of a stage's memory too. It follows the activation, and each other
/// amount is as large as the microbatch needs that has the most of it in proportion.
Amounts setMemory(const StageModel &model, Sizes sizes, StageCosts &costs) {
  const Amounts activations = dearestOf(model.activation, sizes);
  const Amounts messages = dearestOf(model.message, sizes);
  Amounts scale;
  for (const auto &[activation, message] : llvm::zip_equal(activations, messages))
    scale.push_back(std::max({activation, message, 1.0}));
  const double largest = std::ranges::max(scale);
  for (double &factor : scale)
    factor /= largest;

  const auto cover = [&](const Amounts &amounts) {
    double unscaled = 0;
    for (const auto &[amount, factor] : llvm::zip_equal(amounts, scale))
      unscaled = std::max(unscaled, amount / factor);
    return unscaled;
  };
  const auto coverIfKnown = [&](const MemoryCurve &curve) {
    return curve.isKnown() ? cover(dearestOf(curve, sizes)) : costs.activation;
  };
  costs.activation = cover(activations);
  costs.message = cover(messages);
  costs.retained = coverIfKnown(model.retained);
  costs.checkpoint = std::min(coverIfKnown(model.checkpoint), costs.activation);
  return scale;
}

} // namespace

Costs CostModel::costsFor(Sizes sizes, const Costs &given) const {
  Costs costs = given;
  costs.timeScale = costs.memoryScale = {};
  const bool hasStatic =
      llvm::any_of(given.stages, [](const StageCosts &stage) { return stage.staticMemory > 0; });
  for (auto &&[model, stage] : llvm::zip_equal(stages, costs.stages)) {
    costs.timeScale.rows.push_back(setTimes(model, sizes, stage));
    costs.memoryScale.rows.push_back(setMemory(model, sizes, stage));
    if (!hasStatic)
      stage.staticMemory = model.staticMemory;
  }
  if (given.latency == 0 && given.bandwidth == Costs::unlimited)
    costs.latency = latency;
  if (given.hostBandwidth == Costs::unlimited)
    costs.hostBandwidth = hostBandwidth;
  return costs;
}

} // namespace schedc
