// Models with several encoders or several losses, which follow the edges of any schedule.

#include "runtime/models/Weights.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>

namespace schedc::models {
namespace {

constexpr int numWords = 16;
constexpr int classes = 4;

using Branch = std::function<at::Tensor(const Tensors &)>;

/// Which of `kinds` encoders or tasks fall to the stage that is `index` among `count` such stages.
/// Each stage gets one at least, and so a chain's one end gets them all.
std::vector<int> kindsFor(int index, int count, int kinds) {
  std::vector<int> own;
  for (int kind = 0; kind < kinds; ++kind)
    if (kind % count == index || index % kinds == kind)
      own.push_back(kind);
  return own;
}

/// Reads the batch's features, or its tokens.
Branch encoder(int kind, Random &random, Stage &layer, int width) {
  if (kind == 0)
    return [weight = random.matrix(layer, width, width)](const Tensors &in) {
      return in[0].matmul(weight);
    };
  return [table = random.parameter(layer, {numWords, width}, 0.5)](const Tensors &in) {
    return at::embedding(table, in[1]).mean(1);
  };
}

/// A regression for task 0, and a classification for task 1. There is an output for each task.
Loss lossFor(const std::vector<int> &tasks) {
  return [tasks](const Tensors &outputs, const Tensors &targets) {
    at::Tensor total;
    for (const auto &[task, output] : llvm::zip_equal(tasks, outputs)) {
      const at::Tensor loss = task == 0 ? output.sub(targets[0]).square().mean()
                                        : at::cross_entropy_loss(output, targets[1]);
      total = total.defined() ? total.add(loss) : loss;
    }
    return total;
  };
}

/// Sums its encoders, or else a projection of each input. One with tasks ends in a head for each.
Stage layerOf(Random &random, int width, size_t inputs, const std::vector<int> &encoders,
              const std::vector<int> &tasks) {
  Stage layer;
  std::vector<Branch> branches;
  branches.reserve(encoders.size() + inputs);
  for (const int kind : encoders)
    branches.push_back(encoder(kind, random, layer, width));
  for (size_t input = 0; input < inputs; ++input)
    branches.emplace_back([input, weight = random.matrix(layer, width, width)](const Tensors &in) {
      return in[input].matmul(weight);
    });
  const at::Tensor bias = random.parameter(layer, {width}, 0.1);
  Tensors heads;
  for (const int task : tasks)
    heads.push_back(random.matrix(layer, width, task == 0 ? width : classes));

  layer.forward = [=](const Tensors &in) {
    at::Tensor sum = bias;
    for (const Branch &branch : branches)
      sum = sum.add(branch(in));
    const at::Tensor hidden = sum.tanh();
    Tensors outputs;
    for (const at::Tensor &head : heads)
      outputs.push_back(hidden.matmul(head));
    return heads.empty() ? Tensors{hidden} : outputs;
  };
  if (!tasks.empty())
    layer.loss = lossFor(tasks);
  return layer;
}

Model network(const Config &config, int encoders, int tasks) {
  Model model;
  model.stagesBefore = config.stagesBefore;
  std::vector<int> sources;
  std::vector<int> sinks;
  for (int stage = 0; stage < config.stages; ++stage) {
    if (inputsOf(model, stage).empty())
      sources.push_back(stage);
    std::erase_if(sinks,
                  [&](int earlier) { return llvm::is_contained(inputsOf(model, stage), earlier); });
    sinks.push_back(stage);
  }
  const auto kindsAmong = [](const std::vector<int> &stages, int stage, int kinds) {
    const auto found = llvm::find(stages, stage);
    return found == stages.end() ? std::vector<int>()
                                 : kindsFor(static_cast<int>(found - stages.begin()),
                                            static_cast<int>(stages.size()), kinds);
  };

  Random random(config, 1);
  for (int stage = 0; stage < config.stages; ++stage)
    model.layers.push_back(layerOf(random, config.width, inputsOf(model, stage).size(),
                                   kindsAmong(sources, stage, encoders),
                                   kindsAmong(sinks, stage, tasks)));
  model.loss = model.layers.back().loss;
  model.batch = [config](Draw draw) {
    Random data(config, 1000 + draw.seed);
    const at::Tensor features = data.normal({draw.rows, config.width});
    const at::Tensor tokens =
        data.normal({draw.rows, draw.length}).mul(100).to(at::kLong).remainder(numWords);
    return Batch{{features, tokens},
                 {features.flip(1).sin().mul(0.5), tokens.select(1, 0).remainder(classes)}};
  };
  return model;
}

} // namespace

Model twoEncoders(const Config &config) { return network(config, /*encoders=*/2, /*tasks=*/1); }
Model twoLosses(const Config &config) { return network(config, /*encoders=*/1, /*tasks=*/2); }

} // namespace schedc::models
