// From a job's trace files to the step that they show: its schedule, its times and its costs.
#pragma once

#include "explainer/traces/RecordedSteps.h"

namespace schedc {

struct Recording {
  RecordedStep step;
  /// The number of each of the pipeline's ranks in the whole job.
  std::vector<int> ranks;
  /// The length of each whole step in the traces, and which of them `step` is.
  std::vector<double> stepLengths = {};
  int chosenStep = 0;
  /// If there are several, `step` is that of the one whose busiest rank is the busiest.
  int pipelines = 1;
  bool hasDeviceTimes = false;
};

/// `paths` are files of torch.profiler, folders of such files, or one trace that schedc wrote.
/// Gives nothing if there is one path and it is no trace. `step` counts from 0, and its default is
/// the step of median length.
llvm::Expected<std::optional<Recording>>
readRecording(llvm::ArrayRef<std::string> paths, std::optional<int64_t> step, Warnings &warnings);

} // namespace schedc
