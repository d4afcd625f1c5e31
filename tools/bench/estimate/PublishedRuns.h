// Measured training runs from the literature, to hold estimates against.
#pragma once

#include "planner/request/EstimateRequest.h"

namespace schedc::bench {

struct PublishedRun {
  std::string name;
  /// What `schedc estimate` gives for the run's settings. Where the run used a searched schedule,
  /// stand-ins.json names the nearest in the library.
  planner::Training training;
  planner::Plan plan;
  double seconds = 0;
  std::optional<double> peakMemory;
  /// Calculon's estimate.
  std::optional<double> peerSeconds;

  /// Who published it: its name up to the first hyphen.
  llvm::StringRef source() const { return llvm::StringRef(name).split('-').first; }
  bool is16Bit() const { return training.precision <= planner::Precision::Fp16; }
  /// The estimated step over the measured one, less one.
  double error() const { return plan.seconds() / seconds - 1; }
  std::optional<double> peerError() const {
    return peerSeconds ? std::optional(*peerSeconds / seconds - 1) : std::nullopt;
  }
  std::optional<double> memoryError() const {
    return peakMemory ? std::optional(plan.estimate.peakMemory() / *peakMemory - 1) : std::nullopt;
  }
  bool isInRange() const {
    return plan.estimate.stepRange[0] <= seconds && seconds <= plan.estimate.stepRange[1];
  }
};

/// Leaves out, and adds to `skipped`, the runs on a GPU that is not built in.
llvm::Expected<std::vector<PublishedRun>> loadPublishedRuns(llvm::StringRef path,
                                                            std::vector<std::string> &skipped);

/// Of errors, whatever their signs.
struct Errors {
  std::vector<double> sizes;

  void add(double error) { sizes.push_back(std::abs(error)); }
  /// These require an error.
  double mean() const;
  double median() const;
  double worst() const { return std::ranges::max(sizes); }
};

} // namespace schedc::bench
