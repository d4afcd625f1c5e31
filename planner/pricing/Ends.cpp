#include "planner/pricing/Ends.h"

namespace schedc::planner {
namespace {

/// This GPU's share.
double vocabularyOf(const Pricer &pricer) {
  return 1.0 * pricer.training.model.vocabulary / pricer.layout.tensor;
}

/// The kernels of an embedding.
Load lookUp(const Pricer &pricer, Weights table) {
  Load load{.retained = half * pricer.residual, .workspace = half * table.trained};
  load.forward = pricer.streaming(2 * half * pricer.tokens * pricer.stream.hidden);
  // Its gradient is made as a whole table, and then added to the sum so far.
  load.weight = pricer.streaming((2 * half + 2 * single) * table.trained);
  pricer.addTensorTraffic(load, 1, 1);
  return load;
}

double predictionsOf(const Pricer &pricer) {
  return static_cast<double>(pricer.training.model.predictionLayers.size());
}

} // namespace

Load priceEmbedding(const Pricer &pricer) {
  const Model &model = pricer.training.model;
  const Weights table = pricer.weightsOf((vocabularyOf(pricer) + model.positions) * model.hidden);
  Load load = lookUp(pricer, table);
  pricer.addWeights(load, table, pricer.replicas);
  return pricer.finish(load);
}

Load priceHead(const Pricer &pricer) {
  const double residual = pricer.residual;
  const double logits = pricer.tokens * vocabularyOf(pricer);
  Load once;
  pricer.addElementwise(once, 2 * half * residual, 5 * half * residual);
  const Weights table = pricer.addLinear(
      once, {pricer.tokens, 1.0 * pricer.stream.hidden, vocabularyOf(pricer), Linear::Kind::Wide});
  // The loss is in single precision.
  pricer.addElementwise(once, (half + 5 * single) * logits, (half + 3 * single) * logits);
  pricer.addTensorTraffic(once, 1, 2);
  once.activation = 2 * half * residual + single * logits;
  once.retained = half * (residual + logits);
  once.workspace = half * logits;

  Load load;
  load.add(once, 1 + predictionsOf(pricer));
  pricer.addRegathering(load, table, pricer.replicas);
  return load;
}

Load priceTable(const Pricer &pricer) {
  return pricer.stateOf(pricer.weightsOf(vocabularyOf(pricer) * pricer.stream.hidden),
                        pricer.replicas);
}

Load priceJoins(const Pricer &pricer) {
  if (predictionsOf(pricer) == 0)
    return {};
  const double hidden = pricer.stream.hidden;
  Load once = lookUp(pricer, pricer.weightsOf(vocabularyOf(pricer) * hidden));
  pricer.addElementwise(once, 4 * half * pricer.residual, 10 * half * pricer.residual);
  const Weights join =
      pricer.addLinear(once, {pricer.tokens, 2 * hidden, hidden / pricer.layout.tensor});
  once.activation = 4 * half * pricer.residual;
  pricer.addWeights(once, join, pricer.replicas);

  Load load;
  load.add(once, predictionsOf(pricer));
  if (pricer.layout.pipeline > 1) // Far from the embedding, they need a copy of its table.
    load.add(priceTable(pricer));
  return load;
}

/// A stage stands still for part of each transfer. Without sequence parallelism, the tensor
/// neighbours then put their shares of the message together.
Load priceHandover(const Pricer &pricer, double transfer) {
  Load load;
  if (pricer.layout.pipeline == 1)
    return load;
  const double stall = (1 - pricer.gpu.overlap) * transfer;
  pricer.addTraffic(load, stall, stall);
  if (!pricer.training.hasSequenceParallelism)
    pricer.addTensorTraffic(load, 1, 1);
  load.backward = load.input;
  return load;
}

} // namespace schedc::planner
