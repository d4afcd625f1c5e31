// What the tuner is asked.
#pragma once

#include "simulator/Simulate.h"
#include "tuner/Chain.h"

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
    const std::optional<Message> sent = chain::sentBy(shape, producer);
    return sent ? costs.sizeOf(*sent) / costs.bandwidth : 0;
  }
  /// From the end of `producer` until its output has arrived, if the link is free.
  double delayAfter(Action producer) const {
    return chain::sentBy(shape, producer) ? transferTimeOf(producer) + costs.latency : 0;
  }

  /// When each rank starts, if the first microbatch never waits on its way up.
  std::vector<double> firstStarts() const;
  /// What the limit leaves each rank beside its static memory.
  std::vector<double> roomByRank() const;
};

/// Whether `value` is no more than `bound`, but for rounding.
inline bool meets(double value, double bound) { return value <= bound * (1 + 1e-10); }

} // namespace schedc
