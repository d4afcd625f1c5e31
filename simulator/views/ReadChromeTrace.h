// Reads back what `writeChromeTrace` wrote, such as the trace of a real run.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

/// Refuses, with `mismatch`, a trace whose actions are not those of `schedule` in its order.
/// Time is counted from the start of the first action.
llvm::Expected<Timeline> readChromeTrace(const SourcePtr &file, const SoundSchedule &schedule);

} // namespace schedc
