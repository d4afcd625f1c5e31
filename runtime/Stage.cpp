#include "schedc/Stage.h"

#include "runtime/Errors.h"
#include "runtime/WholeForward.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc {
namespace {

Tensors forwardThrough(llvm::ArrayRef<Stage> layers, Tensors tensors) {
  for (const Stage &layer : layers)
    tensors = forwardWhole(layer, tensors);
  return tensors;
}

/// Each layer has names of its own: what layer 2 calls "keys" is "2/keys" in the stage.
Tensors forwardSliceThrough(llvm::ArrayRef<Stage> layers, Tensors tensors, Carried &carried) {
  for (const auto &[index, layer] : llvm::enumerate(layers)) {
    const std::string prefix = text("{0}/", index);
    Carried own;
    for (auto entry = carried.lower_bound(prefix);
         entry != carried.end() && entry->first.starts_with(prefix); entry = carried.erase(entry))
      own[entry->first.substr(prefix.size())] = std::move(entry->second);
    tensors = layer.forwardSlice(tensors, own);
    for (auto &[name, tensor] : own)
      carried[prefix + name] = std::move(tensor);
  }
  return tensors;
}

void joinFunctions(Stage &stage, std::vector<Stage> own, bool carries) {
  const auto layers = std::make_shared<const std::vector<Stage>>(std::move(own));
  stage.forward = [layers](const Tensors &inputs) { return forwardThrough(*layers, inputs); };
  if (carries)
    stage.forwardSlice = [layers](const Tensors &inputs, Carried &carried) {
      return forwardSliceThrough(*layers, inputs, carried);
    };
  if (!layers->empty() && layers->back().overlapped)
    stage.overlapped = [layers](const Tensors &inputs, const std::function<void()> &backward) {
      return layers->back().overlapped(forwardThrough(llvm::ArrayRef(*layers).drop_back(), inputs),
                                       backward);
    };
}

} // namespace

std::vector<Stage> joinLayers(const std::vector<Stage> &layers, int stages) {
  if (stages < 1)
    throwUsage("cannot join layers into {0} stages", stages);
  const int total = static_cast<int>(layers.size());
  std::vector<int> counts(stages, total / stages);
  std::fill_n(counts.begin(), total % stages, total / stages + 1);
  return joinLayers(layers, counts);
}

std::vector<Stage> joinLayers(const std::vector<Stage> &layers, const std::vector<int> &counts) {
  if (std::ranges::any_of(counts, [](int count) { return count < 0; }) ||
      std::accumulate(counts.begin(), counts.end(), int64_t{0}) != std::ssize(layers))
    throwUsage("stages of {0} layers do not cover each of {1} once",
               llvm::make_range(counts.begin(), counts.end()),
               counted(std::ssize(layers), "layer"));

  std::vector<Stage> stages;
  const bool carries =
      llvm::all_of(layers, [](const Stage &layer) { return layer.forwardSlice != nullptr; });
  auto next = layers.begin();
  for (const int count : counts) {
    std::vector<Stage> own(next, next + count);
    next += count;
    Stage &stage = stages.emplace_back();
    for (const Stage &layer : own) {
      if (layer.loss && &layer != &own.back())
        throwUsage("a layer with a loss must be the last of its stage, but stage {0} goes on",
                   stages.size() - 1);
      stage.splitsBackward &= layer.splitsBackward;
      stage.parameters.insert(stage.parameters.end(), layer.parameters.begin(),
                              layer.parameters.end());
      llvm::append_range(stage.buffers, layer.buffers);
      stage.tiedWithin.insert(layer.tiedWithin.begin(), layer.tiedWithin.end());
      for (const auto &[name, parameter] : layer.tied) {
        const auto [first, isNew] = stage.tied.emplace(name, parameter);
        if (!first->second.is_same(parameter))
          throwUsage("two layers of one stage hold different tensors for the tied weight {0}",
                     quote(name));
        if (!isNew)
          stage.tiedWithin.insert(name);
      }
    }
    if (!own.empty())
      stage.loss = own.back().loss;
    else if (stages.size() > 1) // It passes the outputs on, so it takes over their loss.
      stage.loss = std::exchange(stages[stages.size() - 2].loss, {});
    joinFunctions(stage, std::move(own), carries);
  }
  return stages;
}

} // namespace schedc
