// Puts the ranks' records of a pipeline together into whole steps.
#pragma once

#include "explainer/traces/Pipelines.h"

namespace schedc {

/// Names a step alike on all ranks: the number of its "ProfilerStep#" or `none`, and its place
/// among the steps under that number, as -1 for the last.
using StepKey = std::pair<int, int>;

struct RecordedStep {
  SoundSchedule schedule;
  /// Time counts from the step's start.
  TimedStep timed;
  /// By how many seconds each rank's clock was ahead of the first rank's.
  std::vector<double> clockOffsets = {};
  /// Whether the trace shows when it began. If not, it counts from its first action, and so lacks
  /// what comes between two steps.
  bool hasStart = true;
};

/// The steps that all ranks show whole. Abandons if there is none.
std::map<StepKey, RecordedStep> stepsOf(const RecordedPipeline &pipeline);

} // namespace schedc
