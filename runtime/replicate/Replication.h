// Keeps a rank's parameters in step with their copies: on its replicas, and on ranks tied to it.
#pragma once

#include "compiler/proof/CheckCollectives.h"
#include "runtime/replicate/Bucket.h"
#include "runtime/replicate/Ties.h"
#include "schedc/Pipeline.h"

#include <list>

namespace schedc {

/// The instructions that a program needs on this mesh with these options.
Collectives collectivesFor(const Mesh::Impl &mesh, const PipelineOptions &options);

/// Call its functions within `Mesh::Impl::guard`.
class Replication {
public:
  Replication(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const PipelineOptions &options);

  /// Around each training step.
  void beginStep();
  void endStep();

  /// The program's instructions. The first two return their job for the communication stream.
  std::function<void()> gather(int stage);
  std::function<void()> reduce(int stage);
  void release(int stage);

  const Tensors &optimized() const { return forOptimizer; }
  Tensors wholeParameters();
  at::Tensor clipGradientNorm(double maxNorm);

private:
  /// Tied weights, and those that several stages of this rank use, belong to no one stage. They
  /// are never sharded, and are reduced after the program.
  static constexpr int shared = -1;

  void makeBuckets(const std::map<int, Tensors> &parametersByStage, bool shards);
  /// What the optimizer updates, where no replica has a gradient for it.
  Tensors findUnused();

  Mesh::Impl &mesh;
  const ReplicaHooks &hooks;
  Ties ties;
  Tensors parameters;
  Tensors forOptimizer;
  /// By stage. Empty without replicas.
  std::map<int, std::list<Bucket>> buckets;
};

} // namespace schedc
