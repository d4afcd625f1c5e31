#include "tuner/bound/Turnover.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::bound {

int64_t countWithin(const TuningProblem &problem, double room, double size, int64_t most) {
  const double generous = room + problem.memoryLimit * 1e-11; // More than `fitsWithin` forgives.
  if (generous >= size * static_cast<double>(most))
    return most;
  return generous > 0 ? static_cast<int64_t>(generous / size) : 0;
}

Turnover::Turnover(const TuningProblem &problem, llvm::ArrayRef<int> stages, double room)
    : least(problem.costs.stages[stages.front()]) {
  for (const int stage : stages)
    for (const auto cost :
         {&StageCosts::forward, &StageCosts::backwardInput, &StageCosts::backwardWeight,
          &StageCosts::activation, &StageCosts::retained})
      least.*cost = std::min(least.*cost, problem.costs.stages[stage].*cost);
  const int64_t forwards = std::ssize(stages) * problem.shape.microbatches;
  slots = countWithin(problem, room, least.activation, forwards);
  constexpr int64_t mostEmptySlots = 32; // With more, every W is taken to fit. That saves time.
  for (int64_t empty = 0; empty < std::min(slots, mostEmptySlots); ++empty)
    pendingByEmptySlots.push_back(
        countWithin(problem, room - static_cast<double>(slots - empty) * least.activation,
                    least.retained, forwards));
  if (slots > mostEmptySlots)
    pendingByEmptySlots.push_back(forwards);
}

/// Extra I passes leave slots empty for retained parts, and so can spare W passes.
double Turnover::workToFree(int64_t wanted) const {
  double work = Costs::unlimited;
  int64_t inputs = wanted;
  for (const int64_t pending : pendingByEmptySlots) {
    const int64_t weights = std::max<int64_t>(0, inputs - pending);
    work = std::min(work, static_cast<double>(inputs++) * least.backwardInput +
                              static_cast<double>(weights) * least.backwardWeight);
  }
  return work;
}

} // namespace schedc::bound
