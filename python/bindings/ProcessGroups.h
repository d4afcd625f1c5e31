// The process groups of a Python trainer, as groups of a mesh.
#pragma once

#include "runtime/mesh/MeshImpl.h"
#include "runtime/replicate/Buckets.h"

#include <torch/csrc/distributed/c10d/reducer.hpp>

namespace schedc {

/// One DistributedDataParallel: its stage, group and trained weights, whether it is to average them
/// in this step, the bytes of a bucket, and its own reducer if it has one.
using DdpFacts = std::tuple<int, ProcessGroupPointer, Tensors, bool, int64_t,
                            std::optional<std::shared_ptr<c10d::Reducer>>>;

class ProcessGroups {
public:
  /// The ranks find each other through `pipeline`, and send through `carrier`, which has the same
  /// members. Both are null for a rank on its own.
  ProcessGroups(const ProcessGroupPointer &pipeline, const ProcessGroupPointer &carrier,
                const MeshOptions &options);

  /// Within a step.
  std::vector<ReplicatedWeights> weightsOf(const std::vector<DdpFacts> &wrappers);
  /// Between steps. For each flag, whether any member of `group` has it set.
  std::vector<bool> anyOf(const ProcessGroupPointer &group, const std::vector<bool> &flags);
  /// Between steps. Replaces `tensor` by its sum over the pipeline's ranks.
  void sumOverRanks(const at::Tensor &tensor);

  const Mesh mesh;

private:
  /// Joins it at first use, when all its members do.
  Group &replicasIn(const ProcessGroupPointer &group);

  std::map<c10d::ProcessGroup *, Group *> joined;
};

} // namespace schedc
