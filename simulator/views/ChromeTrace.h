// A timeline in the Trace Event format, for Perfetto and chrome://tracing.
#pragma once

#include "simulator/views/Scene.h"

namespace schedc {

/// A process for each rank and a thread for each lane. Perfetto drops events that overlap on one
/// thread, so those of a lane that do, such as the actions of an overlapped cell, get more threads.
/// Time with no unit counts as seconds. `otherData` holds the makespan and each rank's idle time,
/// in the timeline's own numbers.
void writeChromeTrace(const Timeline &timeline, llvm::raw_ostream &out);

/// The same for a scene of one track: the events that reach into its window, under its title.
void writeChromeTrace(const Scene &scene, llvm::raw_ostream &out);

} // namespace schedc
