// Which action needs which, with a row for each rank.
//
// A graph that is too large for a page keeps the rows and the columns that matter most, and says
// what it leaves out.
#pragma once

#include "compiler/proof/WaitCycle.h"
#include "simulator/views/Canvas.h"
#include "simulator/views/Scene.h"

namespace schedc {

/// Of the scene's one track, with its critical path marked.
llvm::Error drawDependencies(const Scene &scene, PictureFormat format, llvm::raw_ostream &out);

/// Marks the cycle of waits, and leaves none of it out. A deadlock has no times, and so no window.
llvm::Error drawDeadlock(const Deadlock &deadlock, const ViewOptions &options, PictureFormat format,
                         llvm::raw_ostream &out);

} // namespace schedc
