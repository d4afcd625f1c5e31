// What more memory buys.
#pragma once

#include "tuner/Tune.h"

namespace schedc {

/// Tunes under up to 16 limits, from the least that is feasible up to that of `choices`, all
/// within one budget. Each result needs more memory than the one before it and is faster, and its
/// lower bound is that for the memory it needs. `iterations` counts for each limit.
llvm::Expected<std::vector<Tuned>> frontierOf(llvm::ArrayRef<TuningProblem> choices,
                                              const TuningOptions &options = {});

} // namespace schedc
