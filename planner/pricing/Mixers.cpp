#include "planner/pricing/Mixers.h"

#include "planner/pricing/Parts.h"

namespace schedc::planner {
namespace {

using Kind = Mixer::Kind;
using Role = Matrix::Role;

/// A recurrence runs as matmuls over pieces of so many tokens, and stores its state after each.
constexpr double recurrenceChunk = 64;

/// With narrower heads the softmax sets the pace, and it costs the same at any width.
constexpr double narrowestFastHead = 128;

class MixerPricer {
public:
  MixerPricer(const Pricer &pricer, const Mixer &mixer)
      : pricer(pricer), layout(pricer.layout), mixer(mixer), tokens(pricer.tokens),
        length(pricer.stream.length), contextGroup(pricer.training, layout.context, layout.tensor),
        heads(1.0 * mixer.heads / layout.tensor),
        keyHeads(std::max(1.0 * mixer.keyHeads / layout.tensor, 1.0)),
        headWidths(mixer.keyWidth + mixer.valueWidth) {}

  Load price() {
    Parts parts(pricer, {Module::AttnNorm}, {Module::QkvLinear});
    parts.add(parts.tensorTraffic());
    parts.add(projections(Role::Down));
    parts.add(projections(Role::In), {}, {Module::CoreAttn});
    parts.add(projections(Role::Up), {Module::MlaUpProj}, {Module::CoreAttn});
    parts.add(mixer.isRecurrent() ? recurrence() : attention(), {Module::CoreAttn});
    parts.add(projections(Role::Out), {}, {Module::AttnProj});
    Load load = parts.sum();
    pricer.addWeights(load, weights, pricer.replicas);
    return pricer.finish(load);
  }

private:
  /// This GPU's part of `matrix`.
  Linear shareOf(const Matrix &matrix) const {
    const double parts = matrix.heads > 0 ? std::min(layout.tensor, matrix.heads) : layout.tensor;
    if (matrix.role == Role::Down)
      return {pricer.ownTokens, 1.0 * matrix.inputs, 1.0 * matrix.outputs};
    if (matrix.role == Role::Out)
      return {tokens, matrix.inputs / parts, 1.0 * matrix.outputs};
    return {tokens, 1.0 * matrix.inputs, matrix.outputs / parts};
  }

  /// All the matrices of one role. Those that read the same width run as one.
  Load projections(Role role) {
    std::vector<Linear> fused;
    for (const Matrix &matrix : mixer.matrices) {
      if (matrix.role != role)
        continue;
      const Linear share = shareOf(matrix);
      if (role != Role::Out && !fused.empty() && fused.back().in == share.in)
        fused.back().out += share.out;
      else
        fused.push_back(share);
    }

    Load load;
    for (const Linear &linear : fused) {
      weights += pricer.addLinear(load, linear);
      // The output is rotated, rearranged, normed or convolved on its way.
      const double kept = linear.rows * (role == Role::Out ? linear.in : linear.out);
      if (role != Role::Out)
        pricer.addElementwise(load, 2 * half * kept, 2 * half * kept);
      load.activation += half * kept;
      load.retained += half * kept;
    }
    return load;
  }

  /// How many summaries of earlier tokens the last query sees, beside its keys.
  double summaries() const { return mixer.summaryStride > 0 ? length / mixer.summaryStride : 0; }

  /// How many keys a query can see at most.
  double reach() const {
    return mixer.kind == Kind::Full ? length : std::min<double>(mixer.reach, length);
  }

  /// How many it sees on average, since the mask hides the later ones.
  double keysSeen() const {
    if (!pricer.stream.isCausal)
      return reach();
    return mixer.kind == Kind::Chunked ? reach() / 2 : reach() * (1 - reach() / length / 2);
  }

  /// From queries, keys and values to their weighted sum.
  Load attention() const {
    const double flopsForKey = 2 * tokens * heads * headWidths;
    Load load = pricer.training.hasFlashAttention
                    ? flashAttention(flopsForKey * (keysSeen() + summaries() / 2))
                    : writtenScores(flopsForKey * length);
    load.forwardFlops = flopsForKey * (reach() + summaries());
    load.backwardFlops = 2 * load.forwardFlops;
    if (mixer.indexerWidth > 0) {
      // It scores every earlier token, and learns from the few that it picks.
      const double flops = tokens * length * mixer.indexerWidth / layout.tensor;
      load.forward += pricer.matmul(flops, single * tokens * length / layout.tensor);
      load.forwardFlops += flops;
      ++load.launches;
    }
    // Keys and values go round the context neighbours, and in the backward so do their gradients.
    const double ring = contextGroup.gather(half * tokens * layout.context * keyHeads * headWidths);
    pricer.addTraffic(load, exposedPart(ring, load.forward), exposedPart(2 * ring, load.input));
    return load;
  }

  /// It skips what the mask hides. Its backward has five matmuls to the forward's two.
  Load flashAttention(double flops) const {
    const double slowdown = std::max(1.0, 2 * narrowestFastHead / headWidths);
    const double time = slowdown * flops / (pricer.gpu.flops * pricer.gpu.attentionEfficiency);
    const double moving = pricer.streaming(half * tokens * (heads + keyHeads) * headWidths);
    return {.forward = time + moving, .input = 2.5 * time + 2 * moving, .launches = 1};
  }

  Load writtenScores(double flops) const {
    const double scores = tokens * length * heads;
    const bool hasDropout = pricer.training.model.hasDropout;
    Load load{.launches = 2};
    load.forward = 2 * pricer.matmul(flops / 2, half * (scores + tokens * heads * headWidths));
    load.input = 2 * load.forward;
    pricer.addElementwise(load, 2 * half * scores, 3 * half * scores); // The softmax.
    if (hasDropout)
      pricer.addElementwise(load, (2 * half + 1) * scores, (2 * half + 1) * scores);
    load.activation = (hasDropout ? 2 * half + 1 : half) * scores;
    return load;
  }

  /// Its kernels are bound by memory: they pass over the heads to gate and to norm them, and write
  /// and read the states. The backward makes the states again.
  Load recurrence() const {
    const double state = heads * mixer.keyWidth * mixer.valueWidth;
    const double states = single * state * tokens / recurrenceChunk;
    const double numbers = tokens * (keyHeads * mixer.keyWidth + heads * mixer.valueWidth);
    Load load;
    load.forwardFlops = 2 * tokens * (2 * state + recurrenceChunk * heads * headWidths);
    load.backwardFlops = 2 * load.forwardFlops;
    load.forward = pricer.matmul(load.forwardFlops, 2 * states);
    load.input = 3 * load.forward;
    constexpr int passes = 6;
    for (int pass = 0; pass < passes; ++pass)
      pricer.addElementwise(load, 2 * half * numbers, 4 * half * numbers);
    load.activation = 2 * half * numbers;
    load.workspace = 2 * states;
    // Context neighbours trade their tokens for heads, and back.
    const double trade = 2 * contextGroup.allToAll(half * numbers);
    pricer.addTraffic(load, trade, trade);
    return load;
  }

  const Pricer &pricer;
  const Layout &layout;
  const Mixer &mixer;
  const double tokens;
  const double length;
  const Group contextGroup;
  /// This GPU's heads of queries and of keys.
  const double heads;
  const double keyHeads;
  /// A key's width and a value's together.
  const double headWidths;
  Weights weights;
};

} // namespace

Load priceMixer(const Pricer &pricer, const Mixer &mixer) {
  return mixer.kind == Kind::None && mixer.matrices.empty() ? Load()
                                                            : MixerPricer(pricer, mixer).price();
}

} // namespace schedc::planner
