// Keeps a rank's parameters in step with their copies: on its replicas, and on ranks tied to it.
#pragma once

#include "compiler/proof/CheckCollectives.h"
#include "runtime/replicate/Reducer.h"
#include "runtime/replicate/Shards.h"
#include "runtime/replicate/Ties.h"
#include "schedc/Pipeline.h"

#include <list>

namespace schedc {

/// The instructions that a program needs on this mesh with these options.
Collectives collectivesFor(const Mesh::Impl &mesh, const PipelineOptions &options);

/// Its collectives run on the replicas' own stream, so that no transfer waits for them. Call its
/// functions within `Mesh::Impl::guard`.
class Replication {
public:
  Replication(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const PipelineOptions &options,
              const Ties::RanksOfCopies &copies = {});

  /// Around each training step. `others` have replicas that the trainer keeps itself.
  void beginStep(std::vector<ReplicatedWeights> others = {});
  void endStep();

  /// The program's instructions. The first two only start their collectives.
  void gather(int stage);
  void reduce(int stage);
  void release(int stage);
  /// Before each use of the stage on the compute stream.
  void awaitGather(int stage);
  /// Calls `backward`, which is the stage's last B or W, and starts to reduce within it.
  void runLastBackward(int stage, llvm::function_ref<void()> backward);
  /// The group on whose stream the stage's collectives run.
  Group &groupOf(int stage);

  const Tensors &optimized() const { return forOptimizer; }
  bool isTiedCopy(const at::Tensor &parameter) const { return ties.isCopy(parameter); }
  Tensors wholeParameters();
  at::Tensor clipGradientNorm(double maxNorm);

private:
  /// A weight that several stages of this rank use belongs to no one stage. It is never sharded,
  /// and is reduced after the program.
  static constexpr int shared = -1;

  void copyFirstReplica();
  void makeShards();
  Reducer &reducerOf(int stage);
  std::map<int, std::vector<ReplicatedWeights>>
  sortByStage(const std::vector<ReplicatedWeights> &sets) const;
  /// Appends a collective to the replicas' stream, after all compute so far.
  void startCollective(Job job);

  Mesh::Impl &mesh;
  const PipelineOptions &options;
  Ties ties;
  Tensors parameters;
  Tensors forOptimizer;
  /// Each parameter's stage.
  llvm::DenseMap<c10::TensorImpl *, int> homes;
  /// With replicas: whether each parameter needed a gradient at first.
  std::vector<bool> wasTrained;
  /// Both by stage.
  std::map<int, Reducer> reducers;
  std::map<int, std::list<Shards>> shards;
  /// The stages whose gather the compute stream has not waited for yet.
  std::set<int> gathering;
};

} // namespace schedc
