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

/// One microbatch in flight, with whole backwards: no schedule holds fewer activations.
Source serialSource(const Shape &shape);

/// What is known without a search, whether or not it fits: those of `starts` and of the library
/// that have the problem's shape and that PyTorch can run, and the serial schedule. If the
/// problem wants whole backwards, each has a B in the place of every I, and no W.
llvm::Expected<std::vector<Solution>> knownSolutions(const TuningProblem &problem,
                                                     llvm::ArrayRef<Source> starts);

} // namespace schedc
