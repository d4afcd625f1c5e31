// What each piece of a model costs one GPU under a layout. docs/planning.md has the formulas.
#pragma once

#include "planner/Training.h"

namespace schedc::planner {

/// The cost of some pieces of a model to one GPU, in seconds and bytes.
struct Load {
  /// For each microbatch: the times of F, I, W and B.
  double forward = 0;
  double input = 0;
  double weight = 0;
  double backward = 0;
  /// The parts of those that repeat the forward, and that wait for collectives.
  double recomputation = 0;
  double communication = 0;
  /// The arithmetic of the forward, as papers count it: with no discount for the causal mask.
  double flops = 0;

  /// For each step, before any overlap: summing gradients over the replicas, the optimizer, and
  /// collecting the new weights.
  double reduce = 0;
  double update = 0;
  double gather = 0;

  /// Weights, gradients and the optimizer's state.
  double state = 0;
  /// For each microbatch, as in `StageCosts`.
  double activation = 0;
  double retained = 0;
  /// Needed only while a piece runs, so pieces share it.
  double workspace = 0;

  /// With the quicker way to run the backward.
  double time() const { return forward + std::min(backward, input + weight); }
  void add(const Load &other, double times = 1);
};

struct Workload {
  int layers = 0;
  Load embedding;
  Load attention;
  Load mlp;
  Load head;
  /// The state of the head's matrix, which `head` leaves out because it may be the embedding's.
  Load headTable;
  /// What passing its tensors on costs each stage.
  Load handover;
  bool isTied = false;
  /// What a stage that starts with an MLP keeps beyond `mlp.activation`: its input, to recompute.
  double cutActivation = 0;
  /// Whether `Load::reduce` and `Load::gather` run beside a microbatch.
  bool overlapsReplicas = false;

  /// The tensor between two stages, and the link that it crosses.
  double message = 0;
  double bandwidth = 0;
  double latency = 0;

  std::array<Load *, 4> pieces() { return {&embedding, &attention, &mlp, &head}; }
  /// The sum of all pieces, with the head's matrix only if it is not the embedding's.
  Load whole() const;
};

Workload workloadOf(const Training &training, const Layout &layout);

struct PricedLayout {
  Layout layout;
  Workload workload;
};

} // namespace schedc::planner
