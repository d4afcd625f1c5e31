#include "tuner/Problem.h"

namespace schedc {

std::vector<double> TuningProblem::firstStarts() const {
  std::vector<double> starts(shape.ranks, Costs::unlimited);
  double now = 0;
  for (int stage = 0; stage < shape.stages(); ++stage) {
    const Action forward(stage, Pass::Forward, 0);
    starts[shape.rankOf(forward)] = std::min(starts[shape.rankOf(forward)], now);
    now += costs.timeOf(forward) + delayAfter(forward);
  }
  return starts;
}

std::vector<double> TuningProblem::roomByRank() const {
  std::vector<double> room(shape.ranks, memoryLimit);
  for (int stage = 0; stage < shape.stages(); ++stage)
    room[shape.rankOfStage[stage]] -= costs.stages[stage].staticMemory;
  return room;
}

} // namespace schedc
