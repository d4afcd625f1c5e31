// What the tuner is asked.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

enum class Objective : uint8_t {
  Makespan,
  /// For trainers with no barrier between steps.
  Span,
};

struct TuningProblem {
  Shape shape;
  /// One entry for each stage of `shape`.
  Costs costs;
  double memoryLimit = Costs::unlimited;
  Objective objective = Objective::Makespan;
  /// Only F and B may run, as for stages that cannot split their backward into an I and a W.
  bool wholeBackward = false;

  double valueOf(const Figures &figures) const {
    return objective == Objective::Span ? figures.span() : figures.makespan();
  }

  /// How long the output of `producer` occupies its link. Zero if it stays on its rank.
  double transferTimeOf(Action producer) const {
    return shape.destinationOf(producer) == none ? 0 : costs.sizeSentBy(producer) / costs.bandwidth;
  }
  /// From the end of `producer` until its output has arrived, if the link is free.
  double delayAfter(Action producer) const {
    return shape.destinationOf(producer) == none ? 0 : transferTimeOf(producer) + costs.latency;
  }

  /// When each rank starts, if the first microbatch never waits on its way up.
  std::vector<double> firstStarts() const;
  /// What the limit leaves each rank beside its static memory.
  std::vector<double> roomByRank() const;
};

/// Whether `value` is no more than `bound`, but for rounding.
inline bool meets(double value, double bound) { return value <= bound * (1 + 1e-10); }

} // namespace schedc
