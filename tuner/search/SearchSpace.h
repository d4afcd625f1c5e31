// The rules of time and memory for one problem, tabulated for the search's inner loops.
#pragma once

#include "tuner/Problem.h"
#include "tuner/search/Draft.h"

namespace schedc::search {

/// Memory in small whole units, so that no sum drifts however often it is redone.
using Units = int64_t;

/// What one kind of action does.
struct Effect {
  double time = 0;
  /// Its output occupies both ranks' links for `transfer`, and arrives `delay` after it leaves.
  double transfer = 0;
  double delay = 0;
  /// The change of its rank's memory. The peak is always a level between two actions.
  Units memory = 0;
  /// The other rank that takes its output, or `none`.
  int destination = none;
  /// The change of the number of its stage's I passes that wait for a W.
  int pending = 0;
};

/// Returns when an output that was made at `madeAt` leaves, and books both links for it.
inline double queueTransfer(const Effect &effect, double madeAt, double &senderFreeAt,
                            double &receiverFreeAt) {
  const double leaves = std::max({madeAt, senderFreeAt, receiverFreeAt});
  senderFreeAt = receiverFreeAt = leaves + effect.transfer;
  return leaves;
}

struct SearchSpace {
  explicit SearchSpace(const TuningProblem &problem);

  const Effect &effectOf(int stage, Pass pass) const { return effects[kindOf(stage, pass)]; }
  /// A microbatch's F and backward passes form one chain. This is a pass's place in it.
  int hopOf(int stage, Pass pass) const {
    return pass == Pass::Forward ? stage : 2 * shape.stages() - 1 - stage;
  }
  /// From the start of that microbatch's F in `stage` until its gradient has moved on.
  double stayIn(int stage) const { return trip[hopOf(stage, Pass::Input) + 1] - trip[stage]; }
  bool maySplit() const { return !problem.wholeBackward; }
  /// Whether a B can be better than an I and a W in its place.
  bool favoursWhole(int stage) const;
  /// How many microbatches the room lets into the pipeline, if none ever waits.
  double depth() const;
  /// The least time from one microbatch to the next that the work and the room allow.
  double shortestPeriod() const;
  /// Sets memory aside on each rank, in the costs' unit, but keeps room for one microbatch.
  void reserve(llvm::ArrayRef<double> buffers);

  const TuningProblem &problem;
  const Shape &shape;
  std::vector<std::vector<int>> stagesByRank;
  /// By kind.
  std::vector<Effect> effects;
  /// The same with time running backwards: outputs are inputs, and what was freed is taken.
  std::vector<Effect> mirrored;
  /// For activations, on each rank.
  std::vector<Units> room;
  /// The objective is the latest of the ranks' ends, each plus its handicap, less `headStart`.
  std::vector<double> handicaps;
  double headStart = 0;
  /// The mean time of an F, an I and a W.
  double typicalTime = 0;
  /// The most that a rank computes, or transfers, for one microbatch.
  double busiest = 0;
  /// For each hop of the chain, when a microbatch that never waits reaches it; then its end.
  std::vector<double> trip = {0};
};

} // namespace schedc::search
