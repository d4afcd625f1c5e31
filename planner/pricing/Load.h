// What some pieces of a model cost one GPU.
#pragma once

#include <algorithm>

namespace schedc::planner {

/// In seconds and bytes.
struct Load {
  /// For each microbatch: the times of F, I, W and B.
  double forward = 0;
  double input = 0;
  double weight = 0;
  double backward = 0;
  /// The parts of those that repeat the forward, that wait for collectives, and that wait for the
  /// host to launch kernels or to copy activations.
  double recomputation = 0;
  double communication = 0;
  double host = 0;
  /// What an overlapped cell saves of F and B together, by hiding traffic to the experts.
  double overlappable = 0;
  /// Arithmetic as papers count it: with no discount for the causal mask, and none of it repeated.
  double forwardFlops = 0;
  double backwardFlops = 0;
  /// Kernels that the host launches for the forward.
  double launches = 0;

  /// For each step, before any overlap: summing gradients over the replicas, the optimizer, and
  /// collecting the new weights.
  double reduce = 0;
  double update = 0;
  double gather = 0;
  /// Under FSDP in a pipeline: the whole weights, and the time to gather them for each UNSHARD.
  double unsharded = 0;
  double unshard = 0;

  /// Weights, gradients and the optimizer's state.
  double state = 0;
  /// For each microbatch, as in `StageCosts`.
  double activation = 0;
  double retained = 0;
  /// What the host holds for each microbatch, from its F to its backward.
  double offloaded = 0;
  /// Needed only while a piece runs, so pieces share it.
  double workspace = 0;

  /// With the quicker way to run the backward.
  double time() const { return forward + std::min(backward, input + weight); }

  void add(const Load &other, double times = 1) {
    for (const auto field :
         {&Load::forward,       &Load::input,         &Load::weight,    &Load::backward,
          &Load::recomputation, &Load::communication, &Load::host,      &Load::overlappable,
          &Load::forwardFlops,  &Load::backwardFlops, &Load::launches,  &Load::reduce,
          &Load::update,        &Load::gather,        &Load::unsharded, &Load::unshard,
          &Load::state,         &Load::activation,    &Load::retained,  &Load::offloaded})
      this->*field += other.*field * times;
    if (times > 0)
      workspace = std::max(workspace, other.workspace);
  }

  /// Makes I begin with the forward.
  void repeatForward() {
    input += forward;
    recomputation += forward;
  }
};

} // namespace schedc::planner
