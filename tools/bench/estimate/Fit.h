// Fits the GPUs' efficiencies to published runs.
#pragma once

#include "tools/bench/estimate/PublishedRuns.h"

namespace schedc::bench {

/// A key of the GPU files that is fitted.
struct Constant {
  llvm::StringRef key;
  double planner::Gpu::*field;
  /// The GPUs that share its value.
  std::vector<llvm::StringRef> gpus;
  /// A fit starts from `guess`, and stays there if no run bears on the constant.
  double least;
  double guess;
  double most;
  double unit = 1;

  /// What the first of `gpus` has.
  double builtInValue() const;
};

llvm::ArrayRef<Constant> fittedConstants();

/// A value for each of `fittedConstants`.
using Calibration = std::vector<double>;

/// A run that can be estimated again quickly, with other constants.
class Trial {
public:
  /// `run` must outlive it.
  explicit Trial(const PublishedRun &run);
  /// As `PublishedRun::error`.
  double error(const Calibration &calibration) const;

  const PublishedRun &run;

private:
  planner::Forecaster forecaster;
};

/// The values under which the trials' absolute errors are least, each relative to the uncertainty
/// of its kind of model.
Calibration fit(llvm::ArrayRef<const Trial *> trials);

} // namespace schedc::bench
