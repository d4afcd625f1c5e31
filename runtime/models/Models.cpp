#include "runtime/models/Models.h"

#include "runtime/CompiledScheduleImpl.h"
#include "runtime/Errors.h"
#include "runtime/models/Weights.h"

#include "llvm/ADT/StringExtras.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/embedding.h>

namespace schedc::models {
namespace {

at::Tensor meanSquaredError(const Tensors &outputs, const Tensors &targets) {
  return outputs[0].sub(targets[0]).square().mean();
}

/// A model that learns a fixed function of vectors, with `layerAt(index)` for each layer.
template <typename LayerAt> Model regression(const Config &config, int layers, LayerAt layerAt) {
  Model model{{}, meanSquaredError, [config](Draw draw) {
                const at::Tensor x =
                    Random(config, 1000 + draw.seed).normal({draw.rows, config.width});
                return Batch{{x}, {x.flip(1).sin().mul(0.5)}};
              }};
  for (int index = 0; index < layers; ++index)
    model.layers.push_back(layerAt(index));
  return model;
}

auto dense(Random &random, Stage &layer, int inputs, int outputs) {
  const at::Tensor weight = random.matrix(layer, inputs, outputs);
  const at::Tensor bias = random.parameter(layer, {outputs}, 0.1);
  return [=](const at::Tensor &x) { return at::addmm(bias, x, weight).tanh(); };
}

Model mlp(const Config &config) {
  Random random(config, 1);
  return regression(config, 2 * config.stages, [&](int) {
    Stage layer;
    layer.forward = [apply = dense(random, layer, config.width, config.width)](const Tensors &in) {
      return Tensors{apply(in[0])};
    };
    return layer;
  });
}

Model frozen(const Config &config) {
  Model model = mlp(config);
  for (const Stage &layer :
       llvm::ArrayRef(model.layers).take_front(model.layers.size() / config.stages))
    for (const at::Tensor &parameter : layer.parameters)
      parameter.requires_grad_(false);
  return model;
}

/// The first layer's output rides along to the last. So does one that nobody ever reads.
Model skip(const Config &config) {
  Random random(config, 1);
  const int layers = std::max(config.stages, 2);
  return regression(config, layers, [&](int index) {
    Stage layer;
    layer.forward = [=,
                     apply = dense(random, layer, config.width, config.width)](const Tensors &in) {
      const at::Tensor x = apply(in[0]);
      if (index == 0)
        return Tensors{x, x, x.sum(1)};
      return index == layers - 1 ? Tensors{x.add(in[1])} : Tensors{x, in[1], in[2]};
    };
    return layer;
  });
}

/// Each layer uses its weight three times: twice in a row, and once in pieces.
Model reused(const Config &config) {
  Random random(config, 1);
  return regression(config, config.stages, [&](int) {
    Stage layer;
    layer.forward = [weight = random.matrix(layer, config.width, config.width)](const Tensors &in) {
      const Tensors halves = in[0].matmul(weight).tanh().matmul(weight.t()).chunk(2, 1);
      const Tensors pieces = weight.chunk(2, 0);
      return Tensors{halves[0].matmul(pieces[0]).add(halves[1].sin().matmul(pieces[1])).tanh()};
    };
    return layer;
  });
}

/// Sixteen layers, whatever the stages: light at first, and heavy towards the end.
Model unequal(const Config &config) {
  static constexpr std::array widening = {2, 2, 2, 2, 4, 4, 4, 4, 8, 8, 8, 8, 4, 4, 16, 24};
  Random random(config, 1);
  return regression(config, widening.size(), [&](int index) {
    Stage layer;
    const int hidden = widening[index] * config.width;
    const auto up = dense(random, layer, config.width, hidden);
    const auto down = dense(random, layer, hidden, config.width);
    layer.forward = [=](const Tensors &in) { return Tensors{in[0].add(down(up(in[0])), 0.25)}; };
    return layer;
  });
}

/// Features, a boolean mask and integer positions all cross every boundary.
Model masked(const Config &config) {
  constexpr int kindsOfPosition = 4;
  Random random(config, 1);
  Model model = regression(config, config.stages, [&](int) {
    Stage layer;
    const at::Tensor weight = random.matrix(layer, config.width, config.width);
    const at::Tensor table = random.parameter(layer, {kindsOfPosition, config.width}, 0.3);
    layer.forward = [=](const Tensors &in) {
      const at::Tensor x =
          in[0].add(at::embedding(table, in[2])).masked_fill(in[1].unsqueeze(2), 0);
      return Tensors{x.add(x.mean(1, /*keepdim=*/true)).matmul(weight).tanh(), in[1], in[2]};
    };
    return layer;
  });
  model.batch = [config](Draw draw) {
    Random data(config, 1000 + draw.seed);
    const at::Tensor x = data.normal({draw.rows, draw.length, config.width});
    const at::Tensor noise = data.normal({draw.rows, draw.length});
    return Batch{{x, noise.gt(0.8), noise.mul(100).to(at::kLong).remainder(kindsOfPosition)},
                 {x.sin().mul(0.5)}};
  };
  return model;
}

} // namespace

Config configFor(const CompiledSchedule &schedule, c10::Device device) {
  Config config{.stages = schedule.stages(), .device = device};
  if (!schedule.impl().source.shape().graph.empty())
    for (int stage = 0; stage < schedule.stages(); ++stage)
      config.stagesBefore.push_back(schedule.stagesBefore(stage));
  return config;
}

std::vector<int> inputsOf(const Model &model, int layer) {
  if (!model.stagesBefore.empty())
    return model.stagesBefore[layer];
  return layer == 0 ? std::vector<int>() : std::vector{layer - 1};
}

llvm::ArrayRef<Kind> registry() {
  static constexpr auto kinds = std::to_array<Kind>({
      {"transformer", "a causal language model over bytes", transformer},
      {"tied", "the same, with one table for the embedding and the head", tiedTransformer},
      {"mlp", "dense layers", mlp},
      {"masked", "several inputs, among them a mask and integers", masked},
      {"skip", "a connection from the first stage to the last, and an unused output", skip},
      {"reused", "weights that are used several times", reused},
      {"frozen", "a first stage that does not learn", frozen},
      {"unequal", "sixteen layers of unequal cost", unequal},
      {"two-encoders", "an encoder of features and one of tokens, on any graph", twoEncoders, true},
      {"two-losses", "a regression and a classification, on any graph", twoLosses, true},
  });
  return kinds;
}

Model make(llvm::StringRef name, const Config &config) {
  std::vector<llvm::StringRef> names;
  for (const Kind &kind : registry()) {
    if (kind.name == name && !kind.followsEdges && !config.stagesBefore.empty())
      throwUsage("the model {0} is a chain, and the schedule has other edges: take two-encoders or "
                 "two-losses",
                 quote(name));
    if (kind.name == name)
      return kind.make(config);
    names.push_back(kind.name);
  }
  throwUsage("unknown model {0} (the models are {1}){2}", quote(name), llvm::join(names, ", "),
             suggestion(name, names));
}

} // namespace schedc::models
