// The time and memory of a training step, item by item.
#pragma once

#include "planner/pricing/StageLoads.h"
#include "simulator/Simulate.h"

namespace schedc::planner {

/// Seconds of a step. They add up to the whole step on every rank.
struct TimeItems {
  /// The arithmetic of the layers, once through.
  double layers = 0;
  double embedding = 0;
  double head = 0;
  double recomputation = 0;
  /// Tensor, context and expert traffic, and gathered weights, as far as it holds kernels up.
  double communication = 0;
  /// Waiting for kernels to be launched, and for offloaded activations.
  double host = 0;
  double replicaTraffic = 0;
  double optimizer = 0;
  double idle = 0;
};

/// Bytes at a rank's peak.
struct MemoryItems {
  /// Weights, gradients and the optimizer's state.
  double layers = 0;
  double embedding = 0;
  double head = 0;
  double activations = 0;
  double workspace = 0;
  double buffers = 0;
  /// What the allocator holds beyond the tensors.
  double allocator = 0;
};

struct RankEstimate {
  TimeItems time;
  MemoryItems memory;
  double peakMemory = 0;
  /// Of offloaded activations.
  double peakHostMemory = 0;
};

struct Estimate {
  /// What was simulated, in seconds and bytes.
  Costs costs{0};
  std::vector<RankEstimate> ranks;
  /// The pipeline's part of the step.
  double makespan = 0;
  double stepSeconds = 0;
  /// Where the step of a real run is likely to lie, with the software that it may have.
  std::array<double, 2> stepRange = {};
  /// The arithmetic of the forward and the backward, as a share of the GPUs' 16-bit peak.
  double mfu = 0;
  double tokensPerSecondPerGpu = 0;

  int fullestRank() const;
  int busiestRank() const;
  double peakMemory() const { return ranks[fullestRank()].peakMemory; }
  double idleShare() const;
};

/// Real steps are likely to be within this factor of the estimate, either way. With experts, far
/// more depends on the software's kernels.
inline double uncertaintyOf(const Model &model) { return model.experts() > 0 ? 1.25 : 1.1; }

/// Simulates a training schedule, which must have the split's stages.
llvm::Expected<Estimate> estimate(const Training &training, const Workload &workload,
                                  const Split &split, const Source &source);

/// The whole step, given when each rank's last cell ends. Each then sums its gradients with its
/// replicas, and all wait for the gradient's norm before they update.
double stepSeconds(const Workload &workload, llvm::ArrayRef<Load> ranks,
                   llvm::ArrayRef<double> ends);

/// Why the fullest rank does not fit: what it needs, and for what.
std::string explainOverflow(const Estimate &estimate, double memoryLimit);

} // namespace schedc::planner
