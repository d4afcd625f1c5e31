// Which action needs which, with a row for each rank.
#pragma once

#include "compiler/proof/WaitCycle.h"
#include "simulator/Simulate.h"
#include "simulator/views/Canvas.h"

namespace schedc {

/// Marks the critical path of `timeline`. Requires `checkDrawable`.
llvm::Error drawDependencies(const SoundSchedule &schedule, const Timeline &timeline,
                             PictureFormat format, llvm::raw_ostream &out);

/// Marks the cycle of waits.
llvm::Error drawDeadlock(const Deadlock &deadlock, PictureFormat format, llvm::raw_ostream &out);

} // namespace schedc
