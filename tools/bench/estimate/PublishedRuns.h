// Measured training runs from the literature, to hold estimates against.
#pragma once

#include "planner/Plan.h"
#include "planner/ReadModel.h"

namespace schedc::bench {

struct PublishedRun {
  std::string name;
  planner::Training training;
  planner::Layout layout;
  /// Where the run used a searched schedule, stand-ins.json names the nearest in the library.
  planner::Forecaster::SourceRef source;
  double seconds = 0;
  std::optional<double> peakMemory;
  /// Calculon's estimate.
  std::optional<double> peerSeconds;

  bool is16Bit() const { return training.precision != planner::Precision::Fp8; }
  /// With the even split, as `schedc estimate` gives it.
  planner::Estimate estimate() const;
};

/// Leaves out, and adds to `skipped`, the runs on a GPU that is not built in.
llvm::Expected<std::vector<PublishedRun>> loadPublishedRuns(llvm::StringRef path,
                                                            std::vector<std::string> &skipped);

} // namespace schedc::bench
