// The step in a trace that schedc wrote, which holds all ranks on one clock.
#pragma once

#include "explainer/traces/RecordedSteps.h"

namespace schedc {

/// Abandons if its actions are no sound schedule.
RecordedStep stepOfOwnTrace(const Trace &trace);

} // namespace schedc
