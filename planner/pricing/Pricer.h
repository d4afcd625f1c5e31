// The prices of single kernels, collectives and weights, from which blocks are put together.
#pragma once

#include "planner/pricing/Collectives.h"
#include "planner/pricing/Load.h"

namespace schedc::planner {

// Bytes of one number.
inline constexpr double half = 2;
inline constexpr double single = 4;

/// What training does to a piece of the model.
enum class Update : uint8_t {
  Trained,
  /// Gradients pass through it, but only its LoRA adapters learn.
  Adapted,
  /// It lies before all that learns, and so has no backward.
  Frozen,
};

/// What passes through some layers: a sequence of text, or the patches of its image.
struct Stream {
  int hidden;
  double length;
  bool isCausal;
  /// How many residual streams run side by side. Each block reads a mixture, and adds to all.
  int residuals = 1;
};

/// Numbers of parameters on one GPU.
struct Weights {
  double trained = 0;
  double frozen = 0;

  double all() const { return trained + frozen; }
  void operator+=(Weights other) {
    trained += other.trained;
    frozen += other.frozen;
  }
};

/// `copies` matrices from width `in` to `out`, which share `rows` between them.
struct Linear {
  enum class Kind : uint8_t {
    Usual,
    /// It gets no adapter.
    Expert,
    /// A router or the head: it gets no adapter, and stays in 16 bits.
    Wide,
  };
  double rows;
  double in;
  double out;
  Kind kind = Kind::Usual;
  double copies = 1;
};

/// Prices one microbatch on one GPU.
class Pricer {
public:
  Pricer(const Training &training, const Layout &layout, Update update, Stream stream);

  bool hasBackward() const { return update != Update::Frozen; }

  /// The bytes of a layer's input.
  double checkpoint() const { return half * residual * stream.residuals; }

  /// Seconds for a kernel that only moves `bytes`.
  double streaming(double bytes) const;
  /// Operands that are large next to the arithmetic slow a matmul down, so both are charged.
  double matmul(double flops, double bytes, Precision precision = Precision::Bf16) const;

  /// An elementwise kernel that moves these many bytes.
  void addElementwise(Load &load, double forwardBytes, double backwardBytes) const;
  Weights addLinear(Load &load, const Linear &linear) const;
  /// Seconds for which collectives hold the kernels up.
  void addTraffic(Load &load, double forward, double backward) const;
  /// Counts all-gathers and reduce-scatters of the residual stream among the tensor neighbours.
  void addTensorTraffic(Load &load, int forward, int backward) const;

  /// `count` parameters that have no adapter.
  Weights weightsOf(double count) const;
  /// What it costs `holders` to keep `weights` equal and to update them.
  Load stateOf(Weights weights, const Group &holders) const;
  /// Under FSDP with no pipeline, each microbatch gathers the weights for both passes, and scatters
  /// its gradients. `load` has the kernels that use them, which may hide that.
  void addRegathering(Load &load, Weights weights, const Group &holders) const;
  /// Both of those.
  void addWeights(Load &load, Weights weights, const Group &holders) const;
  /// Takes away what only a backward needs, if there is none.
  Load finish(Load load) const;

  const Training &training;
  const Gpu &gpu;
  const Layout &layout;
  const Update update;
  const Stream stream;
  const Group tensorGroup;
  const Group replicas;
  /// This GPU's share of a microbatch's tokens, those of them whose residual stream it holds, and
  /// the numbers in that.
  const double tokens;
  const double ownTokens;
  const double residual;
  /// The size of a number that is kept as the input of a layer's matmul.
  const double operandBytes;

private:
  bool regathers() const { return layout.sharding == Sharding::Fsdp && layout.pipeline == 1; }
};

} // namespace schedc::planner
