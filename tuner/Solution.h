// Schedules that the verifier and the simulator have judged. The tuner returns no others.
#pragma once

#include "tuner/Problem.h"

namespace schedc {

struct Solution {
  Source source;
  Figures figures;
  double value = 0;
  bool fits = false;
};

llvm::Expected<Solution> judge(Source source, const TuningProblem &problem);
/// The same, after `verifySchedule`.
llvm::Expected<Solution> judge(Schedule schedule, const TuningProblem &problem);

/// What each rank's peak has beyond its static memory and its activations: message buffers and
/// gathered weights.
std::vector<double> buffersOf(const Solution &solution, const Costs &costs);

} // namespace schedc
