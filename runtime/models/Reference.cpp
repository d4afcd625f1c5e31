#include "runtime/models/Reference.h"

#include "runtime/WholeForward.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::models {
namespace {

std::vector<Tensors> outputsOfAllLayers(const Model &model, const Batch &batch) {
  std::vector<Tensors> outputs;
  for (const Stage &layer : model.layers) {
    const std::vector<int> before = inputsOf(model, static_cast<int>(outputs.size()));
    Tensors inputs = before.empty() ? batch.inputs : Tensors();
    for (const int earlier : before)
      llvm::append_range(inputs, outputs[earlier]);
    outputs.push_back(forwardWhole(layer, inputs));
  }
  return outputs;
}

} // namespace

std::vector<Stage> stagesOf(const Model &model, const CompiledSchedule &schedule, int rank) {
  const std::vector<Stage> all = joinLayers(model.layers, schedule.stages());
  std::vector<Stage> own;
  for (const int stage : schedule.stagesOf(rank))
    own.push_back(all[stage]);
  return own;
}

Tensors parametersOf(const std::vector<Stage> &stages) {
  Tensors all;
  for (const Stage &stage : stages)
    for (const at::Tensor &parameter : stage.parameters)
      if (llvm::none_of(all, [&](const at::Tensor &seen) { return seen.is_same(parameter); }))
        all.push_back(parameter);
  return all;
}

Tensors forwardUnsplit(const Model &model, const Batch &batch) {
  return outputsOfAllLayers(model, batch).back();
}

at::Tensor lossUnsplit(const Model &model, const Batch &batch) {
  const std::vector<Tensors> outputs = outputsOfAllLayers(model, batch);
  at::Tensor total = model.loss(outputs.back(), batch.targets);
  for (const auto &[layer, own] : llvm::zip(llvm::drop_end(model.layers), outputs))
    if (layer.loss)
      total = total.add(layer.loss(own, batch.targets));
  return total;
}

at::Tensor stepUnsplit(const Model &model, const Batch &batch, double scale) {
  const at::Tensor loss = lossUnsplit(model, batch);
  if (loss.requires_grad())
    loss.mul(scale).backward();
  return loss.detach();
}

double relativeError(const at::Tensor &actual, const at::Tensor &expected) {
  constexpr double infinite = std::numeric_limits<double>::infinity();
  const auto largest = [](const at::Tensor &values) { return values.abs().max().item<double>(); };
  if (!actual.defined() || !expected.defined())
    return actual.defined() == expected.defined() ? 0 : infinite;
  if (actual.sizes() != expected.sizes())
    return infinite;
  const double difference = largest(actual.detach().sub(expected.detach()));
  if (difference == 0)
    return 0;
  return std::isfinite(difference) ? difference / largest(expected) : infinite;
}

double gradientError(const Tensors &actual, const Tensors &expected) {
  double worst = 0;
  for (const auto &[mine, truth] : llvm::zip_equal(actual, expected))
    worst = std::max(worst, relativeError(mine.grad(), truth.grad()));
  return worst;
}

} // namespace schedc::models
