// All that `estimate` does between its flags and its output.
#pragma once

#include "planner/Plan.h"
#include "planner/request/Request.h"

namespace schedc::planner {

/// How a training is run. What is not given has the default of `Layout`.
struct RunRequest : LayoutRequest {
  /// Any SOURCE. Without one, the `usualSchedule`.
  std::string schedule = {};
  /// "even", which is the default; a `Grain`; a list for `parseSplit`; or a layout string.
  std::string split = {};
  /// The user has set their number, so a layout string only places them.
  bool keepsPredictionLayers = false;
};

struct EstimateRequest {
  TrainingRequest training;
  RunRequest run;
  /// A file with a Megatron-LM job's flags, which fill in what the other two leave open.
  std::string megatronPath;
};

Flags flagsOf(EstimateRequest &request);

struct EstimateAnswer {
  /// A layout string may have changed its number of prediction layers.
  Training training;
  Plan plan;
};

/// A run that does not fit is answered, with a warning.
llvm::Expected<EstimateAnswer> answer(EstimateRequest request, Warnings &warnings);
llvm::Expected<EstimateAnswer> answer(Training training, const RunRequest &run, Warnings &warnings);

} // namespace schedc::planner
