// A timeline in the Trace Event format, for Perfetto and chrome://tracing.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

/// A process for each rank and a thread for each lane. A unit of time counts as a second.
/// `otherData` holds the makespan and each rank's idle time, in that unit.
void writeChromeTrace(const Timeline &timeline, llvm::raw_ostream &out);

} // namespace schedc
