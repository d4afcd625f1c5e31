// A causal language model over bytes.

#include "dsl/Library.h"
#include "runtime/Errors.h"
#include "runtime/models/Weights.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <random>

namespace schedc::models {
namespace {

constexpr int vocabulary = 256;
constexpr int longestSequence = 256;
constexpr int heads = 2;

Stage embedding(Random &random, int width) {
  Stage layer;
  const at::Tensor tokens = random.parameter(layer, {vocabulary, width}, 0.1);
  const at::Tensor positions = random.parameter(layer, {longestSequence, width}, 0.1);
  layer.forwardSlice = [=](const Tensors &in, Carried &carried) {
    at::Tensor &seen = carried["positions seen"];
    const int64_t first = seen.defined() ? seen.item<int64_t>() : 0;
    seen = at::scalar_tensor(first + in[0].size(1), at::kLong);
    return Tensors{at::embedding(tokens, in[0]).add(positions.narrow(0, first, in[0].size(1)))};
  };
  return layer;
}

/// Causal attention. `keys` and `values` hold those of the pieces before, and get this piece's too.
at::Tensor attend(const Tensors &parts, at::Tensor &keys, at::Tensor &values) {
  const bool isFirst = !keys.defined();
  keys = isFirst ? parts[1] : at::cat({keys, parts[1]}, 2);
  values = isFirst ? parts[2] : at::cat({values, parts[2]}, 2);
  std::optional<at::Tensor> visible;
  if (const int64_t queries = parts[0].size(2); !isFirst)
    visible = at::ones({queries, keys.size(2)}, keys.options().dtype(at::kBool))
                  .tril(keys.size(2) - queries);
  return at::scaled_dot_product_attention(parts[0], keys, values, visible, 0,
                                          /*is_causal=*/isFirst);
}

auto normalization(Random &random, Stage &layer, int width) {
  const at::Tensor gain = random.parameter(layer, {width}, 0.02, 1);
  const at::Tensor bias = random.parameter(layer, {width}, 0.02);
  return [=](const at::Tensor &x) { return at::layer_norm(x, {width}, gain, bias); };
}

Stage block(Random &random, int width) {
  Stage layer;
  const auto beforeAttention = normalization(random, layer, width);
  const auto beforeMlp = normalization(random, layer, width);
  const at::Tensor queryKeyValue = random.matrix(layer, width, 3 * width);
  const at::Tensor mix = random.parameter(layer, {width, width}, 0.02);
  const at::Tensor up = random.matrix(layer, width, 4 * width);
  const at::Tensor down = random.parameter(layer, {4 * width, width}, 0.02);
  layer.forwardSlice = [=](const Tensors &in, Carried &carried) {
    const Tensors parts = beforeAttention(in[0])
                              .matmul(queryKeyValue)
                              .unflatten(2, {3 * heads, -1})
                              .transpose(1, 2)
                              .chunk(3, 1);
    const at::Tensor attended = attend(parts, carried["keys"], carried["values"]);
    const at::Tensor x = in[0].add(attended.transpose(1, 2).flatten(2).matmul(mix));
    return Tensors{x.add(at::gelu(beforeMlp(x).matmul(up)).matmul(down))};
  };
  return layer;
}

/// With `tiedTo`, it scores with that embedding's table.
Stage head(Random &random, int width, Stage *tiedTo) {
  Stage layer;
  const auto normalize = normalization(random, layer, width);
  const at::Tensor table = tiedTo ? layer.parameters.emplace_back(tiedTo->parameters.front())
                                  : random.parameter(layer, {vocabulary, width}, 0.02);
  if (tiedTo)
    layer.tied["table"] = tiedTo->tied["table"] = table;
  layer.forwardSlice = [=](const Tensors &in, Carried &) {
    return Tensors{normalize(in[0]).matmul(table.t())};
  };
  return layer;
}

std::string_view libraryText() {
  static const std::string all = [] {
    std::string joined;
    for (const dsl::LibraryEntry &entry : dsl::library())
      joined += entry.text;
    return joined;
  }();
  return all;
}

Batch excerpts(std::string_view corpus, Draw draw, c10::Device device) {
  if (draw.length > longestSequence)
    throwUsage("the transformer reads at most {0} bytes at a time, not {1}", longestSequence,
               draw.length);
  if (std::ssize(corpus) <= draw.length)
    throwUsage("the text has {0}, but training needs more than {1}",
               counted(std::ssize(corpus), "byte"), draw.length);
  std::mt19937_64 engine(draw.seed);
  at::Tensor bytes = at::empty({draw.rows, draw.length + 1}, at::kByte);
  for (int row = 0; row < draw.rows; ++row)
    corpus.copy(static_cast<char *>(bytes[row].data_ptr()), draw.length + 1,
                engine() % (corpus.size() - draw.length));
  bytes = bytes.to(device, at::kLong);
  return {{bytes.narrow(1, 0, draw.length)}, {bytes.narrow(1, 1, draw.length)}};
}

Model languageModel(const Config &config, bool isTied) {
  Random random(config, 1);
  Model model;
  Stage first = embedding(random, config.width);
  const Stage last = head(random, config.width, isTied ? &first : nullptr);
  const int blocks = std::max(config.stages, 4);
  for (int index = 0; index < blocks; ++index)
    model.layers.push_back(block(random, config.width));
  model.layers.front() = joinLayers({first, model.layers.front()}, 1).front();
  model.layers.back() = joinLayers({model.layers.back(), last}, 1).front();

  model.loss = [](const Tensors &outputs, const Tensors &targets) {
    return at::cross_entropy_loss(outputs[0].flatten(0, 1), targets[0].flatten());
  };
  model.batch = [config](Draw draw) {
    return excerpts(config.text.empty() ? libraryText() : config.text, draw, config.device);
  };
  return model;
}

} // namespace

Model transformer(const Config &config) { return languageModel(config, /*isTied=*/false); }
Model tiedTransformer(const Config &config) { return languageModel(config, /*isTied=*/true); }

} // namespace schedc::models
