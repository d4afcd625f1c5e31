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
  /// Any: a chain or a graph, with or without copies and slices.
  Shape shape;
  /// One entry for each stage of `shape`.
  Costs costs;
  double memoryLimit = Costs::unlimited;
  Objective objective = Objective::Makespan;
  /// No I or W may run, as for stages that cannot split their backward.
  bool wholeBackward = false;
  /// Whether an activation may go to the host and back (O, D and L), or be recomputed (R).
  bool mayOffload = false;
  bool mayRecompute = false;
  /// For each rank's offloaded activations.
  double hostMemoryLimit = Costs::unlimited;
  /// Every stage runs its forwards in the order of their numbers even where microbatches differ,
  /// as PyTorch needs.
  bool keepsOrder = false;

  double valueOf(const Figures &figures) const {
    return objective == Objective::Span ? figures.span() : figures.makespan();
  }
  bool isWithinLimits(const Figures &figures) const {
    return fitsWithin(figures.peakMemory(), memoryLimit) &&
           fitsWithin(figures.peakHostMemory(), hostMemoryLimit);
  }
  /// Whether taking activations off the device is allowed, and could be of use.
  bool mayEvict() const { return (mayOffload || mayRecompute) && memoryLimit != Costs::unlimited; }

  /// How long `message` occupies its link. Zero if it stays on its rank.
  double transferTimeOf(Message message) const {
    return shape.crossesRanks(message) ? costs.sizeOf(message) / costs.bandwidth : 0;
  }
  /// From the end of its producer until it has arrived, if the link is free.
  double delayOf(Message message) const {
    return shape.crossesRanks(message) ? transferTimeOf(message) + costs.latency : 0;
  }

  /// What the limit leaves each rank beside its static memory.
  std::vector<double> roomByRank() const;
};

/// Whether `value` is no more than `bound`, but for rounding.
inline bool meets(double value, double bound) { return value <= bound * (1 + 1e-10); }

} // namespace schedc
