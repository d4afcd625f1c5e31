// What more memory buys.
#pragma once

#include "tuner/Tune.h"

namespace schedc {

/// Tunes under up to 16 limits, from the least that is feasible up to that of `choices`, all
/// within one budget. Each result needs more memory than the one before it and is faster, and its
/// lower bound is that for the memory it needs. `iterations` counts for each limit.
llvm::Expected<std::vector<Tuned>> frontierOf(llvm::ArrayRef<TuningProblem> choices,
                                              const TuningOptions &options = {});

/// A frontier, and the recipes that it may use.
struct Curve {
  bool mayOffload;
  bool mayRecompute;
  /// Empty if nothing fits.
  std::vector<Tuned> points;
};

/// The frontier with and without each recipe that `choices` allow, all within one budget. The last
/// has them all, and is not empty.
llvm::Expected<std::vector<Curve>> curvesOf(llvm::ArrayRef<TuningProblem> choices,
                                            const TuningOptions &options = {});

struct LibraryPoint {
  llvm::StringRef name;
  Figures figures;
  double value;
};

/// The library's schedules that suit one of `choices`, whatever the memory limit, leanest first.
llvm::Expected<std::vector<LibraryPoint>> libraryPointsOf(llvm::ArrayRef<TuningProblem> choices);

} // namespace schedc
