// Costs under which it is enough to think of schedules with F, I and W in cells of their own.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bound {

/// An I and a W in a row then serve as well as a B, and an F and those as well as a shared cell.
inline TuningProblem eased(TuningProblem problem) {
  const double overlap = std::min(problem.costs.overlap, 1.0);
  for (StageCosts &stage : problem.costs.stages) {
    if (problem.wholeBackward) { // A B is an I that does all the work and frees all the memory.
      stage.backwardInput = stage.backward;
      stage.backwardWeight = 0;
      stage.retained = 0;
    }
    const double whole =
        std::min(overlap * stage.backward, overlap * stage.backwardInput + stage.backwardWeight);
    stage.recompute = stage.recompute.value_or(stage.forward);
    stage.forward *= overlap;
    stage.backwardInput = overlap * std::min(stage.backwardInput, stage.backward);
    stage.backwardWeight = whole - stage.backwardInput;
    stage.backward = whole;
    stage.retained = std::min(stage.retained, stage.activation);
  }
  return problem;
}

} // namespace schedc::bound
