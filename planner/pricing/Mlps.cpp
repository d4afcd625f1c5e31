#include "planner/pricing/Mlps.h"

#include "planner/pricing/Parts.h"

namespace schedc::planner {
namespace {

/// Choosing experts, counting and sorting tokens, and the balance loss take many tiny kernels.
constexpr double routingLaunches = 35;

/// The three parts of a feed-forward network, of which `up` gives the first matrix.
struct FeedForward {
  Load up;
  Load activation;
  Load down;
  Weights weights;

  FeedForward(const Pricer &pricer, Linear linear, bool isGated) {
    const double rows = linear.rows;
    const double width = linear.out;
    const double upWidth = isGated ? 2 * width : width;
    weights = pricer.addLinear(down, {rows, width, linear.in, linear.kind, linear.copies});
    linear.out = upWidth;
    weights += pricer.addLinear(up, linear);
    up.activation = up.retained = half * rows * upWidth;
    pricer.addElementwise(activation, half * rows * (upWidth + width),
                          half * rows * (2 * upWidth + width));
    activation.activation = pricer.operandBytes * rows * width;
    activation.retained = half * rows * width;
  }
};

class MlpPricer {
public:
  MlpPricer(const Pricer &pricer, const Mlp &mlp)
      : pricer(pricer), training(pricer.training), layout(pricer.layout), mlp(mlp),
        hidden(pricer.stream.hidden), parts(pricer, {Module::MlpNorm}, {}) {}

  Load price(const Load &mixer) {
    if (mlp.width > 0)
      addDense();
    if (mlp.experts > 0)
      addExperts();
    Load load = parts.sum(mlp.experts > 0);
    hideExchange(load, mixer);
    const int spread = layout.expert * layout.expertTensorDegree();
    pricer.addWeights(load, weights, pricer.replicas);
    pricer.addWeights(load, expertWeights,
                      Group(training, training.gpus / layout.pipeline / spread, spread));
    return pricer.finish(load);
  }

private:
  void addDense() {
    const Modules recomputedBy =
        mlp.experts > 0 ? Modules{Module::Moe, Module::SharedExperts} : Modules{Module::Mlp};
    const FeedForward network(pricer, {pricer.tokens, hidden, 1.0 * mlp.width / layout.tensor},
                              mlp.isGated);
    for (const Load &part : {parts.tensorTraffic(), network.up, network.activation, network.down})
      parts.add(part, recomputedBy);
    weights += network.weights;
  }

  /// Each GPU routes its own tokens. The tensor neighbours within an expert then all work on the
  /// tokens that any of them was sent.
  void addExperts() {
    const int expertTensor = layout.expertTensorDegree();
    const double ownTokens = pricer.tokens / layout.tensor;
    const double rows = ownTokens * mlp.expertsPerToken * expertTensor;
    const double width = mlp.latentWidth > 0 ? mlp.latentWidth : hidden;
    parts.add(router(), {Module::Moe});

    // Tokens are sorted and sent to their experts, then sent back and summed.
    Load exchange{.activation = pricer.operandBytes * rows * width,
                  .retained = 2 * half * rows * width};
    const double sorted = half * rows * width;
    // With plain all-to-alls they are sorted for each way, by rank and then by expert. The other
    // dispatchers do most of that while they send.
    const double passes = training.dispatcher == Dispatcher::AllToAll ? 6 : 1;
    pricer.addElementwise(exchange, passes * sorted, passes * sorted);
    // With all experts at hand, neighbours share their tokens before each is copied for them.
    const double sharing = 2 * Group(training, expertTensor, 1)
                                   .gather(sorted / (layout.expert > 1 ? 1 : mlp.expertsPerToken));
    exchangeTime = roundTrip(ownTokens * width) + sharing;
    pricer.addTraffic(exchange, exchangeTime, exchangeTime);
    parts.add(exchange, {Module::Moe}, {Module::ExpertFc1});

    const FeedForward network(pricer,
                              {rows, width, 1.0 * mlp.expertWidth / expertTensor,
                               Linear::Kind::Expert, 1.0 * mlp.experts / layout.expert},
                              mlp.isGated);
    parts.add(network.up, {Module::Moe}, {Module::MoeAct});
    parts.add(network.activation, {Module::Moe, Module::MoeAct});
    parts.add(network.down, {Module::Moe});
    expertWeights = network.weights;
  }

  /// Seconds for tokens of so many `numbers` to reach their experts and to come back.
  double roundTrip(double numbers) const {
    const Group group(training, layout.expert, layout.expertTensorDegree());
    if (training.dispatcher == Dispatcher::AllToAll)
      return 2 * group.allToAll(half * numbers * mlp.expertsPerToken);
    // These send in 8 bits if the experts compute in so few, but sum in 16.
    return group.dispatchOnce(std::max(pricer.operandBytes, 1.0) * numbers, mlp) +
           group.dispatchOnce(half * numbers, mlp);
  }

  /// With the projections into the experts' latent and back, if they have one.
  Load router() {
    const double rows = pricer.ownTokens;
    Load load{.launches = routingLaunches};
    weights += pricer.addLinear(load, {rows, hidden, 1.0 * mlp.experts, Linear::Kind::Wide});
    if (mlp.latentWidth > 0) {
      weights += pricer.addLinear(load, {rows, hidden, 1.0 * mlp.latentWidth});
      weights += pricer.addLinear(load, {rows, 1.0 * mlp.latentWidth, hidden});
    }
    return load;
  }

  /// While one microbatch's tokens travel, the GPU runs the other pass of another microbatch.
  void hideExchange(Load &load, const Load &mixer) const {
    if (layout.expertOverlap == ExpertOverlap::None || !pricer.hasBackward())
      return;
    const double traffic = 2 * exchangeTime;
    const double compute = load.forward + load.input + load.weight - traffic + mixer.forward +
                           mixer.input + mixer.weight;
    const double hiddenTime = traffic - exposedPart(traffic, compute);
    if (layout.expertOverlap == ExpertOverlap::InCells) {
      load.overlappable = hiddenTime;
      return;
    }
    // The forwards that fill the pipeline, and the backwards that drain it, have no partner.
    const double paired = std::max(0.0, 1 - 1.0 * layout.pipeline / layout.microbatches(training));
    pricer.addTraffic(load, -paired * hiddenTime / 2, -paired * hiddenTime / 2);
  }

  const Pricer &pricer;
  const Training &training;
  const Layout &layout;
  const Mlp &mlp;
  const double hidden;
  Parts parts;
  Weights weights;
  Weights expertWeights;
  /// In each pass.
  double exchangeTime = 0;
};

} // namespace

Load priceMlp(const Pricer &pricer, const Mlp &mlp, const Load &mixer) {
  return mlp.isPresent() ? MlpPricer(pricer, mlp).price(mixer) : Load();
}

} // namespace schedc::planner
