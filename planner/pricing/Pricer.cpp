#include "planner/pricing/Pricer.h"

namespace schedc::planner {
namespace {

/// Adam's two moments and the master weight.
constexpr double optimizerBytes = 3 * single;
/// For each parameter, Adam reads and writes its state and writes the weight. The gradient is
/// read twice, for its norm and for the update, then scaled and cleared.
constexpr double updateTraffic = 2 * optimizerBytes + half + 5 * single;

/// With the scale that a block of 32 or 16 numbers shares.
double bytesOf(Precision precision) {
  constexpr std::array bytes = {half, half, 1.0, 1 + 1.0 / 32, 0.5 + 1.0 / 16};
  return bytes[static_cast<size_t>(precision)];
}

} // namespace

Pricer::Pricer(const Training &training, const Layout &layout, Update update, Stream stream)
    : training(training), gpu(training.gpu), layout(layout), update(update), stream(stream),
      tensorGroup(training, layout.tensor, 1),
      replicas(training, layout.replicas(training), layout.tensor),
      tokens(layout.microBatch * stream.length / layout.context),
      ownTokens(tokens / (training.hasSequenceParallelism ? layout.tensor : 1)),
      residual(ownTokens * stream.hidden), operandBytes(bytesOf(training.precision)) {}

double Pricer::streaming(double bytes) const {
  return gpu.kernelLatency + bytes / (gpu.memoryBandwidth * gpu.memoryEfficiency);
}

double Pricer::matmul(double flops, double bytes, Precision precision) const {
  return gpu.kernelLatency + flops / matmulRate(gpu, precision) + bytes / gpu.memoryBandwidth;
}

void Pricer::addElementwise(Load &load, double forwardBytes, double backwardBytes) const {
  load.forward += streaming(forwardBytes);
  load.input += streaming(backwardBytes);
  ++load.launches;
}

Weights Pricer::addLinear(Load &load, const Linear &linear) const {
  const auto [rows, in, out, kind, copies] = linear;
  const Precision precision = kind == Linear::Kind::Wide ? Precision::Bf16 : training.precision;
  Weights weights = weightsOf(copies * in * out);
  const double flops = 2 * rows * in * out;
  // An expert's rows are also padded to whole tiles before, and cut back after.
  const double rowBytes = half * rows * (in + out) * (kind == Linear::Kind::Expert ? 3 : 1);
  const double time = matmul(flops, rowBytes + half * weights.all(), precision);
  load.forward += time;
  load.input += time;
  load.forwardFlops += flops;
  load.backwardFlops += flops;
  ++load.launches;
  if (update == Update::Trained) {
    load.weight += matmul(flops, rowBytes + single * weights.all(), precision);
    load.backwardFlops += flops;
  }
  // The input and the output's gradient are cast, and also transposed.
  if (bytesOf(precision) < half)
    addElementwise(load, (half + 2 * operandBytes) * rows * in,
                   (half + 2 * operandBytes) * rows * out);

  // An adapter's matrices are so thin that only reading and writing the rows takes time.
  if (update == Update::Adapted && kind == Linear::Kind::Usual) {
    weights.trained = training.loraRank * (in + out);
    const double adapterFlops = 2 * rows * weights.trained;
    const double adapter = gpu.kernelLatency + matmul(adapterFlops, rowBytes);
    load.forward += adapter;
    load.input += adapter;
    load.weight += adapter;
    load.forwardFlops += adapterFlops;
    load.backwardFlops += 2 * adapterFlops;
    load.launches += 2;
  }
  return weights;
}

void Pricer::addTraffic(Load &load, double forward, double backward) const {
  load.forward += forward;
  load.input += backward;
  load.communication += forward + (hasBackward() ? backward : 0);
}

void Pricer::addTensorTraffic(Load &load, int forward, int backward) const {
  const double oneGather = tensorGroup.gather(half * tokens * stream.hidden) * (1 - gpu.overlap);
  addTraffic(load, forward * oneGather, backward * oneGather);
  load.launches += layout.tensor > 1 ? forward : 0;
}

Weights Pricer::weightsOf(double count) const {
  return update == Update::Trained ? Weights{.trained = count} : Weights{.frozen = count};
}

Load Pricer::stateOf(Weights weights, const Group &holders) const {
  const double share = layout.sharding == Sharding::None ? 1 : 1.0 / holders.size();
  Load load;
  load.state = optimizerBytes * share * weights.trained;
  if (weights.trained > 0)
    load.update = streaming(updateTraffic * share * weights.trained);
  if (regathers()) {
    load.state += share * (single * weights.trained + half * weights.frozen);
    return load;
  }

  // Gradients add up over the microbatches, and so are whole until the end of the step.
  load.state += single * weights.trained;
  if (weights.trained > 0)
    load.reduce =
        holders.gather(single * weights.trained) * (layout.sharding == Sharding::None ? 2 : 1);
  if (layout.sharding == Sharding::Fsdp && holders.size() > 1) {
    load.state += half * share * weights.frozen;
    load.unsharded = half * weights.all();
    load.unshard = holders.gather(load.unsharded);
    return load;
  }
  load.state += half * weights.all();
  if (layout.sharding != Sharding::None && weights.trained > 0)
    load.gather = holders.gather(half * weights.trained);
  return load;
}

void Pricer::addRegathering(Load &load, Weights weights, const Group &holders) const {
  if (!regathers() || holders.size() == 1 || weights.all() == 0)
    return;
  const double gather = holders.gather(half * weights.all());
  const double reduce = holders.gather(single * weights.trained);
  addTraffic(load, exposedPart(gather, load.forward),
             exposedPart(gather + reduce, load.input + load.weight));
  // These weights, the next, and a gradient.
  load.workspace += 2 * half * weights.all() + single * weights.trained;
}

void Pricer::addWeights(Load &load, Weights weights, const Group &holders) const {
  if (weights.all() == 0)
    return;
  addRegathering(load, weights, holders);
  load.add(stateOf(weights, holders));
}

Load Pricer::finish(Load load) const {
  if (!hasBackward()) {
    load.workspace += load.activation;
    load.input = load.weight = load.backwardFlops = load.activation = load.retained = 0;
  }
  return load;
}

} // namespace schedc::planner
