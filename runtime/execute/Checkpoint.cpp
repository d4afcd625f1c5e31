#include "runtime/execute/Checkpoint.h"

#include "runtime/execute/Ownership.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"

#include <ATen/Context.h>
#include <ATen/ops/stack.h>

namespace schedc {
namespace {

/// A few values from all over the first result that has a gradient; undefined if there is none.
at::Tensor sampleOf(const Tensors &results) {
  constexpr int64_t size = 256;
  for (const at::Tensor &result : results) {
    if (!result.requires_grad() || !result.is_floating_point() || result.numel() == 0)
      continue;
    // An odd step, since one that divided the width would meet the same few features.
    const int64_t step = result.numel() / size | 1;
    return result.detach().reshape({-1}).slice(0, 0, size * step, step).clone();
  }
  return {};
}

/// Kernels that add in no fixed order differ by rounding, and now and then send a token to another
/// expert. Other random numbers change a large share of the values.
bool areAlike(const at::Tensor &first, const at::Tensor &second) {
  constexpr int64_t oneIn = 8;
  const double tolerance = first.element_size() >= 4 ? 1e-3 : 0.05;
  // Masked values are infinite or huge, and must not widen the bound for the others.
  const at::Tensor before = first.to(at::kDouble).nan_to_num(0, 0, 0);
  const at::Tensor bound = before.abs().add(before.abs().median()).mul(tolerance);
  const at::Tensor differs = before.sub(second.nan_to_num(0, 0, 0)).abs().gt(bound);
  return differs.sum().item<int64_t>() * oneIn <= first.numel();
}

[[noreturn]] void throwDifferent(int stage, const std::string &how) {
  throwUsage(
      "stage {0} gave {1} when it was recomputed, so its gradients would be wrong. R replays "
      "the default random generators and the stage's buffers: keep no other state, or give "
      "the stage no R",
      stage, how);
}

} // namespace

Checkpoint::Checkpoint(int number, const Stage &stage, Frontend &frontend, Streams &streams,
                       c10::Device device, const Tensors &uncopied)
    : number(number), streams(streams), exchangeFrontendState(frontend.copyState(number)) {
  std::vector<c10::Device> devices = {c10::kCPU};
  if (!device.is_cpu())
    devices.push_back(device);
  for (const c10::Device place : devices) {
    at::Generator generator = at::globalContext().defaultGenerator(place);
    const std::scoped_lock lock(generator.mutex());
    randomStates.emplace_back(generator, generator.get_state());
  }
  for (const at::Tensor &buffer : stage.buffers)
    if (llvm::none_of(buffers, [&](const auto &kept) { return kept.first.is_same(buffer); }))
      buffers.emplace_back(buffer, buffer.variable_data().clone());
  for (const at::Tensor &tensor : uncopied)
    if (tensor.defined() && !tensor.is_inference())
      versions.emplace_back(tensor, tensor._version());
}

void Checkpoint::watch(const Tensors &results) {
  Tensors plain = results;
  std::erase_if(
      plain, [](const at::Tensor &result) { return !result.defined() || !hasOwnStorage(result); });
  Summary now{PayloadSpec(plain).str(), sampleOf(plain)};
  if (!isReplaying) {
    expected.push_back(std::move(now));
    return;
  }
  assert(!expected.empty() && "R gives more results than its F did");
  const Summary before = std::move(expected.front());
  expected.pop_front();
  if (now.shapes != before.shapes)
    throwDifferent(number, text("{0} in place of {1}", now.shapes, before.shapes));
  if (before.sample.defined())
    streams.readLater(at::stack({before.sample, now.sample}),
                      [stage = number](const at::Tensor &both) {
                        if (!areAlike(both[0], both[1]))
                          throwDifferent(stage, "other values");
                      });
}

void Checkpoint::replay(llvm::function_ref<void()> forward) {
  checkUnchanged();
  isReplaying = true;
  exchangeState();
  const auto restore = llvm::make_scope_exit([&] { exchangeState(); });
  forward();
}

/// A buffer changes its memory, and not its values, so R's graph goes on seeing what R saw.
void Checkpoint::exchangeState() {
  for (auto &[generator, state] : randomStates) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(std::exchange(state, generator.get_state()));
  }
  for (auto &[buffer, other] : buffers)
    buffer.set_data(std::exchange(other, buffer.variable_data()));
  if (exchangeFrontendState)
    exchangeFrontendState();
}

void Checkpoint::checkUnchanged() const {
  for (const auto &[tensor, version] : versions)
    if (tensor._version() != version)
      throwUsage("stage {0} cannot be recomputed, since a tensor that it reads, {1}, has been "
                 "changed in place. Leave the batch and what slices carry as they are",
                 number, PayloadSpec({tensor}).str());
}

} // namespace schedc
