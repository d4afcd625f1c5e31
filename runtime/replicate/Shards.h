// Sharded parameters of one type, laid end to end so that one collective serves them all.
#pragma once

#include "runtime/control/Group.h"
#include "runtime/replicate/PlacedGradient.h"
#include "schedc/Batch.h"

namespace schedc {

class Shards {
public:
  /// `members` agree in type, and in whether they need gradients. They start out released.
  Shards(const Group &replicas, Tensors members);

  const Tensors &members() const { return whole; }
  /// What the optimizer updates for each member.
  const Tensors &optimized() const { return slices; }

  /// Gives the members their memory back, and returns the job that fills it.
  Job gather() const;
  void release() const;

  // The rest are for trained parameters only.

  /// Points the members' gradients into one flat tensor.
  void beginStep();
  Job reduce() const;
  /// For each member: whether this replica has a gradient for it, from this step or an earlier one.
  std::vector<bool> usage() const;
  /// Once the compute stream has waited for `reduce`. `isUsed` is `usage` over all replicas.
  void endStep(const std::vector<bool> &isUsed);

  const bool isTrained;

private:
  /// The members' places in a flat tensor, in their shapes.
  Tensors viewsOf(const at::Tensor &flat) const;
  /// The members' places in this replica's share of a flat tensor.
  Tensors slicesOf(const at::Tensor &share) const;

  const Group &replicas;
  const Tensors whole;
  /// Padded so that every replica has an equal share. It has memory only while it is gathered.
  at::Tensor values;
  at::Tensor shard;
  Tensors slices;

  // Of the step in progress.
  at::Tensor gradients;
  at::Tensor shardGradients;
  std::vector<PlacedGradient> placed;
};

} // namespace schedc
