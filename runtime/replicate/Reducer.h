// Reduces one stage's gradients over its replicas, in buckets, beside the compute.
#pragma once

#include "runtime/mesh/MeshImpl.h"
#include "runtime/replicate/Buckets.h"

namespace schedc {

/// The gradients lie in the buckets, so nothing is copied. Within the stage's last backward, a
/// bucket starts as soon as each of its weights has had a gradient, in one order on all replicas.
///
/// From its bucket's start to the step's end a weight has no `.grad`, so any gradient that comes
/// late, as under a reentrant checkpoint, stays apart. It is reduced at the end, and in later steps
/// that bucket does not start early. Call the functions in their order, within `Mesh::Impl::guard`.
class Reducer {
public:
  explicit Reducer(Mesh::Impl &mesh) : mesh(mesh), spec(mesh.device) {}

  /// Every replica must pass the same weights in the same order.
  void beginStep(std::vector<ReplicatedWeights> weights);
  void runLastBackward(llvm::function_ref<void()> backward);
  /// Starts the buckets that have not started yet.
  void reduceRest();
  /// Once the compute stream has waited for them. Leaves no gradient where no replica has one.
  void endStep();

  /// Null if there is nothing to reduce.
  Group *group() const { return sets.empty() ? nullptr : sets.front().replicas; }

private:
  using Member = Bucket::Member;

  void onGradient(Bucket &bucket, Member &member);
  void startNextBucket();
  void startAllReduce(const ReplicatedWeights &set, const at::Tensor &values);
  void endSet(const ReplicatedWeights &set);

  Mesh::Impl &mesh;
  BucketSpec spec;

  // Of the step in progress.
  std::vector<ReplicatedWeights> sets;
  std::vector<Bucket> buckets;
  size_t started = 0;
};

} // namespace schedc
