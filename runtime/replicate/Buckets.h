// Lays gradients out in flat memory, and cuts that into buckets for a collective each.
#pragma once

#include "runtime/control/Group.h"
#include "runtime/replicate/PlacedGradient.h"
#include "schedc/Batch.h"

#include "llvm/ADT/DenseMap.h"

namespace schedc {

/// Room for the gradients of `weights`, end to end.
struct GradientMemory {
  Tensors weights;
  /// Undefined if the reducer has to allocate it.
  at::Tensor flat = {};
  /// How many views of `flat` its owner keeps.
  int64_t views = 0;
};

struct ReplicatedWeights {
  enum class Reduce : uint8_t {
    /// What earlier steps added is the same on every replica, and counts once.
    Sum,
    /// Of all that the gradients hold.
    Average,
    /// Not in this step, as under DDP's `no_sync`.
    Later,
  };

  int stage;
  Group *replicas;
  /// Those that are trained, in about the order of their use in the forward.
  Tensors weights;
  Reduce reduce;
  int64_t bucketBytes;
  /// Memory that is set aside for them already, as DDP's is. It may cover other weights too.
  std::vector<GradientMemory> lent = {};
};

/// For the length of a step.
struct Bucket {
  struct Member : PlacedGradient {
    using PlacedGradient::PlacedGradient;

    /// It has had a gradient in the stage's last backward.
    bool hasArrived = false;
    /// The sum of what came after the bucket had started.
    at::Tensor late;
  };

  const ReplicatedWeights *set;
  std::vector<Member> members = {};
  at::Tensor flat = {};
  /// That of its first weight among all of the stage's.
  int position = INT_MAX;
  /// It may start within the stage's last backward.
  bool startsEarly = true;
  size_t arrivals = 0;
};

/// Keeps one stage's memory from step to step. The buckets that it makes depend on nothing that
/// could differ between replicas.
class BucketSpec {
public:
  explicit BucketSpec(c10::Device device) : device(device) {}

  /// Points the gradients into buckets, which refer to `sets`. They come in the order to start in.
  std::vector<Bucket> layOut(const std::vector<ReplicatedWeights> &sets);
  /// For a weight whose gradient has come late, or not at all. Its bucket goes last from now on, so
  /// as not to hold up the others.
  void markStraggler(const at::Tensor &weight);

private:
  using ByWeight = llvm::DenseMap<c10::TensorImpl *, at::Tensor>;
  /// Each of a set's weights, with its position.
  using Positions = llvm::DenseMap<c10::TensorImpl *, int>;

  at::Tensor chooseFlat(const GradientMemory &memory, const Positions &wanted,
                        const ByWeight &earlierFlats);
  void addBuckets(std::vector<Bucket> &buckets, const ReplicatedWeights &set,
                  const Tensors &weights, const at::Tensor &flat, const Positions &wanted) const;

  const c10::Device device;
  /// Our own memory, by its first weight.
  ByWeight ownFlats;
  ByWeight stragglers;
};

} // namespace schedc
