// What is known of a problem without a search.
#pragma once

#include "tuner/Solution.h"
#include "tuner/Tune.h"

namespace schedc {

struct NamedSource {
  llvm::StringRef name;
  Source source;
};

/// The library's schedules that have the problem's shape, and use no verb that it forbids.
std::vector<NamedSource> libraryFor(const TuningProblem &problem);

/// One sequence in flight, with as much evicted as the problem allows: no schedule keeps fewer
/// activations on a device. The problem's limit for the device plays no part.
llvm::Expected<Solution> leanestSolution(const TuningProblem &problem);

/// The given starts and the library's schedules that suit the problem, and a serial schedule,
/// whether or not they fit. If the problem wants whole backwards, each has a B in the place of
/// every I, and no W.
llvm::Expected<std::vector<Solution>> startsFor(const TuningProblem &problem,
                                                const TuningOptions &options);

} // namespace schedc
