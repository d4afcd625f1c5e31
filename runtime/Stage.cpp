#include "schedc/Stage.h"

#include "runtime/Errors.h"

#include <numeric>

namespace schedc {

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
  auto next = layers.begin();
  for (const int count : counts) {
    std::vector<Stage> own(next, next + count);
    next += count;
    Stage &stage = stages.emplace_back();
    for (const Stage &layer : own) {
      stage.splitsBackward &= layer.splitsBackward;
      stage.parameters.insert(stage.parameters.end(), layer.parameters.begin(),
                              layer.parameters.end());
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
    stage.forward = [own = std::move(own)](Tensors tensors) {
      for (const Stage &layer : own)
        tensors = layer.forward(tensors);
      return tensors;
    };
  }
  return stages;
}

} // namespace schedc
