// What one search may use: the graph, the room on each rank, and a sketch of a typical microbatch.
#pragma once

#include "tuner/search/ActionGraph.h"
#include "tuner/search/Policy.h"

namespace schedc::search {

/// A stage as the mean microbatch meets it, when it has the pipeline to itself.
struct StageSketch {
  double forwardStart = 0;
  double backwardStart = 0;
  /// From the start of its F until its gradient has moved on.
  double stay = 0;
  /// The share of its rank's stages up to this one.
  double place = 0;
  /// A B can be better than an I and a W in its place.
  bool favoursWhole = false;
};

struct SearchSpace {
  explicit SearchSpace(const ActionGraph &graph);

  bool maySplit() const { return !problem.wholeBackward; }
  /// Whether a draft that treats all microbatches alike gives `stage` a B.
  bool takesWhole(int stage, const Policy &policy) const {
    return !maySplit() || (stages[stage].favoursWhole && policy[Trait::Wholeness] > 0.5);
  }
  /// How many microbatches the room lets into the pipeline, if none ever waits.
  double depth() const;
  /// The least time from one microbatch to the next that the work and the room allow.
  double shortestPeriod() const;
  /// Sets memory aside on each rank, in the costs' unit.
  void reserve(llvm::ArrayRef<double> buffers);
  /// The same with `factor` times the room, as if evicting cost nothing.
  SearchSpace widened(double factor = Costs::unlimited) const;
  /// The factor from which more room gains an order nothing.
  double widestUseful() const;
  /// By how many microbatches `stage` runs ahead with its forwards, and behind with its backwards.
  /// Activations that are evicted anyway may wait, and so fill the idle time at both ends of the
  /// step. It is zero unless the problem may evict.
  double headstartOf(int stage, const Policy &policy) const;

  const ActionGraph &graph;
  const TuningProblem &problem;
  const Shape &shape;
  /// For activations, on each rank and on its host.
  std::vector<Units> room;
  Units hostRoom;

  std::vector<StageSketch> stages;
  /// From the mean microbatch's first forward to the end of its last gradient.
  double trip = 0;
  /// The mean time of an F, an I and a W.
  double typicalTime = 0;
  /// The most that a rank computes, or transfers, for the mean microbatch.
  double busiest = 0;

private:
  void sketchStages();
  void measureLoads();

  /// For each rank, the memory times the time for which the mean microbatch holds it.
  std::vector<double> areas;
  /// For each rank, the activations of the mean microbatch.
  std::vector<double> activations;
};

} // namespace schedc::search
