// An easier problem for a chain, into which every schedule of the real one translates at no loss.
#pragma once

#include "tuner/bound/Chain.h"
#include "tuner/bound/Turnover.h"

namespace schedc::bound {

/// Every backward is split, no cell overlaps, no transfer queues, and buffers take no memory.
/// Microbatches are alike, so each stage may be taken to run them in order.
class Relaxation {
public:
  /// The limit must leave room for one microbatch.
  explicit Relaxation(const TuningProblem &real);

  double timeOf(Action action) const { return problem.costs.timeOf(action); }
  int64_t countWithin(double room, double size, int64_t most) const {
    return bound::countWithin(problem, room, size, most);
  }

  /// With the easier costs.
  TuningProblem problem;
  std::vector<std::vector<int>> stagesByRank;
  std::vector<double> room;
  std::vector<Turnover> turnovers;
  /// The least that the objective exceeds a rank's end by. It may be minus infinity.
  std::vector<double> closing;
  /// The earliest start of each action.
  ActionTable<double> heads;
  /// The least that the objective exceeds each action's end by.
  ActionTable<double> tails;

private:
  template <typename Visit> void forEachPredecessor(Action action, Visit visit) const;
  template <typename Visit> void forEachStretch(Action action, int direction, Visit visit) const;
  int chunkOf(Action action) const;
  int64_t beyondSlots(Action action, int microbatches) const;
  void countWhatFits();
  void findHead(Action action);
  void findTail(Action action);
  void findHeadsAndTails();

  /// For each stage, how many microbatches fit between their F and their I, and their F and W.
  std::vector<int> mostInFlight;
  std::vector<int> mostUnfinished;
};

} // namespace schedc::bound
