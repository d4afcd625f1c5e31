// Parameters of one type laid end to end, so that one collective serves them all.
#pragma once

#include "runtime/mesh/MeshImpl.h"
#include "schedc/Batch.h"

namespace schedc {

/// `gather` and `reduce` are for jobs of the communication stream, and the rest for the host.
class Bucket {
public:
  /// Takes on replica 0's values. `members` agree in type, and in whether they need gradients.
  Bucket(Mesh::Impl &mesh, Tensors members, bool isSharded);

  const Tensors &members() const { return whole; }
  /// What the optimizer updates for each member.
  const Tensors &optimized() const { return isSharded ? slices : whole; }

  /// Points the members' gradients into one flat tensor.
  void beginStep();
  /// Before `reduce`: brings back any gradient that a backward has replaced, and not added to.
  /// Returns whether there was one.
  bool collect() const;
  void reduce() const;
  /// For each member: whether this replica has a gradient for it, from this step or an earlier one.
  /// Ask before `endStep`.
  std::vector<bool> usage() const;
  /// Once `reduce` has ended.
  void endStep();

  /// These do nothing unless it is sharded.
  void allocate() const;
  void gather() const;
  void release() const;

  const bool isSharded;
  const bool isTrained;

private:
  /// The members' places in a flat tensor, in their shapes.
  Tensors viewsOf(const at::Tensor &flat) const;
  /// The members' places in this replica's share of a flat tensor.
  Tensors slicesOf(const at::Tensor &share) const;

  const Group &replicas;
  const Tensors whole;
  /// Padded so that every replica has an equal share.
  int64_t length = 0;
  at::Tensor gradients;
  /// For each member: its place in `gradients`, and whether it had a gradient before this step.
  Tensors places;
  std::vector<bool> hadGradient;

  // With sharding. `values` has memory only while it is gathered.
  at::Tensor values;
  at::Tensor shard;
  at::Tensor shardGradients;
  Tensors slices;
};

} // namespace schedc
