#include "planner/Workload.h"

#include "planner/Collectives.h"

namespace schedc::planner {
namespace {

// Bytes of one number.
constexpr double half = 2;
constexpr double single = 4;
/// Adam's two moments and the master weight.
constexpr double optimizerBytes = 3 * single;
/// For each parameter, Adam reads and writes its state and writes the weight. The gradient is
/// read twice, for its norm and for the update, then scaled and cleared.
constexpr double updateTraffic = 2 * optimizerBytes + half + 5 * single;

/// Weights that `holders` keep equal.
struct Weights {
  double count;
  Group holders;
};

/// Prices the kernels of one microbatch on one GPU.
class Pricer {
public:
  Pricer(const Training &training, const Layout &layout)
      : training(training), model(training.model), gpu(training.gpu), layout(layout),
        tensorGroup(gpu, layout.tensor, 1), contextGroup(gpu, layout.context, layout.tensor),
        expertGroup(gpu, layout.expert, layout.tensor),
        replicas(gpu, layout.replicas(training), layout.tensor),
        expertReplicas(gpu, replicas.size() / layout.expert, layout.tensor * layout.expert),
        tokens(1.0 * layout.microBatch * training.sequence / layout.context),
        residual(tokens * model.hidden / (training.hasSequenceParallelism ? layout.tensor : 1)),
        vocabulary(1.0 * model.vocabulary / layout.tensor),
        operandBytes(training.precision == Precision::Fp8 ? 1 : half) {}

  Workload price() const {
    const double message = half * tokens * model.hidden / layout.tensor;
    const double bandwidth =
        Group(gpu, layout.pipeline, training.gpus / layout.pipeline).pairBandwidth();
    Workload workload{.layers = model.layers,
                      .embedding = embedding(),
                      .attention = attention(),
                      .mlp = mlp(),
                      .head = head(),
                      .headTable = stateOf({vocabulary * model.hidden, replicas}),
                      .handover = handover(message / bandwidth),
                      .isTied = model.isTied,
                      .overlapsReplicas = layout.sharding != Sharding::None,
                      .message = message,
                      .bandwidth = bandwidth,
                      .latency = gpu.kernelLatency + gpu.hopLatency};
    if (layout.recompute == Recompute::Full)
      recomputeLayers(workload);
    for (Load *piece : workload.pieces())
      piece->backward = piece->input + piece->weight;
    return workload;
  }

private:
  double streaming(double bytes) const {
    return gpu.kernelLatency + bytes / (gpu.memoryBandwidth * gpu.memoryEfficiency);
  }

  /// Operands that are large next to the arithmetic slow a matmul down, so both are charged.
  double matmul(double flops, double bytes, bool isFp8 = false) const {
    const double rate = isFp8 ? gpu.fp8Flops * gpu.fp8Efficiency : gpu.flops * gpu.matmulEfficiency;
    return gpu.kernelLatency + flops / rate + bytes / gpu.memoryBandwidth;
  }

  /// An elementwise kernel that moves these many bytes.
  void addElementwise(Load &load, double forwardBytes, double backwardBytes) const {
    load.forward += streaming(forwardBytes);
    load.input += streaming(backwardBytes);
  }

  /// `copies` matrices from width `in` to `out`, which share `rows` between them. Returns the
  /// number of weights.
  double addLinear(Load &load, double rows, double in, double out, double copies = 1,
                   bool mayBeFp8 = true) const {
    const bool isFp8 = mayBeFp8 && training.precision == Precision::Fp8;
    const double weights = copies * in * out;
    const double flops = 2 * rows * in * out;
    const double rowBytes = half * rows * (in + out);
    const double time = matmul(flops, rowBytes + half * weights, isFp8);
    load.forward += time;
    load.input += time;
    load.weight += matmul(flops, rowBytes + single * weights, isFp8);
    load.flops += flops;
    if (isFp8) // The input and the output's gradient are cast, and also transposed.
      addElementwise(load, (half + 2) * rows * in, (half + 2) * rows * out);
    return weights;
  }

  static void addTraffic(Load &load, double forward, double backward) {
    load.forward += forward;
    load.input += backward;
    load.communication += forward + backward;
  }

  /// Counts all-gathers and reduce-scatters of the residual stream among the tensor neighbours.
  void addTensorTraffic(Load &load, int forward, int backward) const {
    const double oneGather = tensorGroup.gather(half * tokens * model.hidden) * (1 - gpu.overlap);
    addTraffic(load, forward * oneGather, backward * oneGather);
  }

  /// What attention and the MLP both have: a norm before, and a residual sum after.
  Load blockFrame() const {
    const double mask = model.hasDropout ? 1 : 0;
    Load load;
    addElementwise(load, 2 * half * residual, 5 * half * residual);
    addElementwise(load, (3 * half + mask) * residual, (3 + 2 * mask) * half * residual);
    // With sequence parallelism, the backward gathers the block's input again.
    addTensorTraffic(load, 2, training.hasSequenceParallelism ? 3 : 2);
    load.activation = (half + operandBytes + mask) * residual;
    load.retained = 2 * half * residual;
    return load;
  }

  /// From queries, keys and values to their weighted sum.
  Load scores(double queryWidth, double keyWidth) const {
    const double length = training.sequence;
    const double reach = model.window > 0 ? std::min<double>(model.window, length) : length;
    Load load;
    load.flops = 4 * tokens * length * queryWidth;
    if (training.hasFlashAttention) {
      // It skips what the mask hides. Its backward has five matmuls to the forward's two.
      const double unmasked = reach / length * (1 - reach / length / 2);
      const double time = load.flops * unmasked / (gpu.flops * gpu.attentionEfficiency);
      const double moving = streaming(2 * half * tokens * (queryWidth + keyWidth));
      load.forward = time + moving;
      load.input = 2.5 * time + 2 * moving;
    } else {
      const double count = tokens * length * model.heads / layout.tensor;
      load.forward = 2 * matmul(load.flops / 2, half * (count + 2 * tokens * queryWidth));
      load.input = 2 * load.forward;
      addElementwise(load, 2 * half * count, 3 * half * count); // The softmax.
      if (model.hasDropout)
        addElementwise(load, (2 * half + 1) * count, (2 * half + 1) * count);
      load.activation = (model.hasDropout ? 2 * half + 1 : half) * count;
    }
    // Keys and values go round the context neighbours, and in the backward so do their gradients.
    const double ring = contextGroup.gather(2 * half * tokens * layout.context * keyWidth);
    addTraffic(load, exposedPart(ring, load.forward), exposedPart(2 * ring, load.input));
    if (layout.recompute == Recompute::Selective) {
      repeatForward(load);
      load.workspace = std::exchange(load.activation, 0);
    }
    return load;
  }

  Load attention() const {
    const double queryWidth = 1.0 * model.heads / layout.tensor * model.headWidth;
    const double keyWidth =
        1.0 * std::max(model.keyValueHeads / layout.tensor, 1) * model.headWidth;
    const double projected = tokens * (queryWidth + 2 * keyWidth);
    Load load = blockFrame();
    const double weights = addLinear(load, tokens, model.hidden, queryWidth + 2 * keyWidth) +
                           addLinear(load, tokens, queryWidth, model.hidden);
    // Rotating positions, or rearranging heads.
    addElementwise(load, 2 * half * projected, 2 * half * projected);
    load.add(scores(queryWidth, keyWidth));
    load.activation += half * (projected + tokens * queryWidth);
    load.retained += half * (projected + tokens * queryWidth);
    addWeights(load, {weights, replicas});
    return load;
  }

  /// Returns the number of weights.
  double addFeedForward(Load &load, double rows, double fullWidth, double copies) const {
    const double width = fullWidth / layout.tensor;
    const double upWidth = model.isGated ? 2 * width : width;
    addElementwise(load, half * rows * (upWidth + width), half * rows * (2 * upWidth + width));
    load.activation += rows * (half * upWidth + operandBytes * width);
    load.retained += half * rows * (upWidth + width);
    return addLinear(load, rows, model.hidden, upWidth, copies) +
           addLinear(load, rows, width, model.hidden, copies);
  }

  /// Tokens are taken to spread evenly over the experts.
  void addExperts(Load &load) const {
    const double rows = tokens * model.expertsPerToken;
    const double routed = half * rows * model.hidden;
    addWeights(load, {addLinear(load, tokens, model.hidden, model.experts, 1, false), replicas});
    const double weights =
        addFeedForward(load, rows, model.expertWidth, 1.0 * model.experts / layout.expert);
    // Tokens are sorted and sent to their experts, then sent back and summed.
    addElementwise(load, 4 * routed, 4 * routed);
    const double exchange = 2 * expertGroup.allToAll(routed);
    addTraffic(load, exchange, exchange);
    load.activation += 2 * routed;
    load.retained += 2 * routed;
    addWeights(load, {weights, expertReplicas});
  }

  Load mlp() const {
    Load load = blockFrame();
    if (model.mlpWidth > 0)
      addWeights(load, {addFeedForward(load, tokens, model.mlpWidth, 1), replicas});
    if (model.experts > 0)
      addExperts(load);
    return load;
  }

  Load embedding() const {
    const double weights = (vocabulary + model.positions) * model.hidden;
    Load load;
    load.forward = streaming(2 * half * tokens * model.hidden);
    // Its gradient is made as a whole table, and then added to the sum so far.
    load.weight = streaming((2 * half + 2 * single) * weights);
    addTensorTraffic(load, 1, 1);
    load.retained = half * residual;
    load.workspace = half * weights;
    addWeights(load, {weights, replicas});
    return load;
  }

  /// The last norm, the projection to the vocabulary, and the loss, which is in single precision.
  Load head() const {
    const double logits = tokens * vocabulary;
    Load load;
    addElementwise(load, 2 * half * residual, 5 * half * residual);
    const double weights = addLinear(load, tokens, model.hidden, vocabulary, 1, false);
    addElementwise(load, (half + 5 * single) * logits, (half + 3 * single) * logits);
    addTensorTraffic(load, 1, 2);
    addRegathering(load, {weights, replicas});
    load.activation = 2 * half * residual + single * logits;
    load.retained = half * (residual + logits);
    load.workspace += half * logits;
    return load;
  }

  /// A stage stands still for part of each transfer. Without sequence parallelism, the tensor
  /// neighbours then put their shares of the message together.
  Load handover(double transfer) const {
    Load load;
    if (layout.pipeline == 1)
      return load;
    const double stall = (1 - gpu.overlap) * transfer;
    addTraffic(load, stall, stall);
    if (!training.hasSequenceParallelism)
      addTensorTraffic(load, 1, 1);
    load.backward = load.input;
    return load;
  }

  /// A pipeline keeps sharded weights gathered for the whole step, as torchtitan does.
  bool regathers() const { return layout.sharding == Sharding::Fsdp && layout.pipeline == 1; }

  /// Each microbatch gathers the weights for both passes, and scatters its gradients.
  void addRegathering(Load &load, const Weights &weights) const {
    if (!regathers() || weights.holders.size() == 1)
      return;
    const double gather = weights.holders.gather(half * weights.count);
    const double reduce = weights.holders.gather(single * weights.count);
    addTraffic(load, exposedPart(gather, load.forward),
               exposedPart(gather + reduce, load.input + load.weight));
    load.workspace += (2 * half + single) * weights.count; // These, the next, and a gradient.
  }

  Load stateOf(const Weights &weights) const {
    const auto &[count, holders] = weights;
    const double owned = layout.sharding == Sharding::None ? count : count / holders.size();
    Load load;
    load.update = streaming(updateTraffic * owned);
    load.state = optimizerBytes * owned;
    if (regathers()) {
      load.state += single * owned; // Its share of the gradients.
      return load;
    }
    load.state += (half + single) * count;
    load.reduce = holders.gather(single * count);
    if (layout.sharding == Sharding::None)
      load.reduce *= 2;
    else
      load.gather = holders.gather(half * count);
    return load;
  }

  /// Comes after the kernels that use `weights`, which may hide their traffic.
  void addWeights(Load &load, const Weights &weights) const {
    addRegathering(load, weights);
    load.add(stateOf(weights));
  }

  static void repeatForward(Load &load) {
    load.input += load.forward;
    load.recomputation = load.forward;
  }

  /// A layer keeps only its input. What W needs is made again by I, and so is still retained.
  void recomputeLayers(Workload &workload) const {
    const double layer = workload.attention.activation + workload.mlp.activation;
    for (Load *block : {&workload.attention, &workload.mlp}) {
      repeatForward(*block);
      block->workspace += layer;
    }
    workload.attention.activation = workload.cutActivation = half * residual;
    workload.mlp.activation = 0;
  }

  const Training &training;
  const Model &model;
  const Gpu &gpu;
  const Layout &layout;
  const Group tensorGroup;
  const Group contextGroup;
  const Group expertGroup;
  const Group replicas;
  const Group expertReplicas;
  /// This GPU's share of a microbatch's tokens, of its residual stream, and of the vocabulary.
  const double tokens;
  const double residual;
  const double vocabulary;
  /// The size of a number that is kept as the input of a layer's matmul.
  const double operandBytes;
};

} // namespace

void Load::add(const Load &other, double times) {
  for (const auto field :
       {&Load::forward, &Load::input, &Load::weight, &Load::backward, &Load::recomputation,
        &Load::communication, &Load::flops, &Load::reduce, &Load::update, &Load::gather,
        &Load::state, &Load::activation, &Load::retained})
    this->*field += other.*field * times;
  if (times > 0)
    workspace = std::max(workspace, other.workspace);
}

Load Workload::whole() const {
  Load sum = embedding;
  sum.add(attention, layers);
  sum.add(mlp, layers);
  sum.add(head);
  sum.add(headTable, isTied ? 0 : 1);
  return sum;
}

Workload workloadOf(const Training &training, const Layout &layout) {
  return Pricer(training, layout).price();
}

} // namespace schedc::planner
