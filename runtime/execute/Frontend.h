// What a language binding knows of a model and its backward, and LibTorch does not.
#pragma once

#include "runtime/execute/Postponement.h"
#include "runtime/execute/SavedTensors.h"
#include "runtime/replicate/Buckets.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <map>

namespace schedc {

/// As it stands it is the front end of C++, which has nothing to add.
class Frontend {
public:
  using Recomputed = std::function<void(const Tensors &inputs, const Tensors &outputs)>;

  virtual ~Frontend() = default;

  /// For each training step, once it is certain to run.
  std::function<void()> beginTraining;
  /// At the start of each training step: the weights that have replicas which the mesh has not.
  std::function<std::vector<ReplicatedWeights>()> findReplicatedWeights;
  /// Whether it has to see each gradient that arrives at a leaf, although the leaf has no hook.
  std::function<bool(const at::Tensor &)> watches = [](const at::Tensor &) { return false; };

  /// Before an F that has an R: copies what a stage's forward may change, beside `Stage::buffers`
  /// and the random state. The result exchanges that copy with the present state, and may be empty.
  std::function<std::function<void()>(int stage)> copyState = [](int) { return nullptr; };

  /// What a stage does for its weight gradients by itself, as with PyTorch's `dw_builder`.
  struct WeightWork {
    /// Called after each B or I. What it returns is called at the end of the B or of the W.
    std::function<std::function<void()>()> build;
    /// The runtime splits the backward as well. Otherwise I is a whole run of autograd.
    bool splitsToo = false;
    /// Custom functions leave their products to it, so the stage is never reported as unsplit.
    bool takesOverProducts = false;
  };
  /// By stage.
  std::map<int, WeightWork> weightWork;

  /// Calls `body`, which is a forward, with `pack` in charge of the tensors that autograd saves.
  virtual void runWithPack(const Pack &pack, llvm::function_ref<void()> body) {
    schedc::runWithPack(pack, body);
  }
  /// Calls `body`, which is a B, I or W, in the surroundings that the language's backward has.
  virtual void runBackward(llvm::function_ref<void()> body) { body(); }
  /// Within an I, and within its W: both read saved tensors, so a checkpoint must keep for W what
  /// it recomputes for I.
  virtual void shareRecomputation() {}

  // The rest are asked only about custom functions, before an I.

  /// Whether `node` recomputes a part of the forward, and runs the engine over that part.
  virtual bool isReentrantCheckpoint(const NodePointer & /*node*/) { return false; }
  /// Has such a node call `listener` between the two.
  virtual void onRecompute(const NodePointer & /*node*/, const Recomputed & /*listener*/) {}
  /// Null if the node can put off none of `fork.weights`. The result's own fork has those it can.
  virtual std::shared_ptr<Postponement> postpone(const Fork & /*fork*/) { return nullptr; }
};

} // namespace schedc
