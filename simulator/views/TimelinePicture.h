// A timeline to scale, with a lane for each rank.
#pragma once

#include "simulator/Simulate.h"
#include "simulator/views/Canvas.h"

namespace schedc {

/// Each action is a node that bears its name, such as "2I5". Requires `checkDrawable`.
llvm::Error drawTimeline(const Timeline &timeline, const Figures &figures, PictureFormat format,
                         llvm::raw_ostream &out);

} // namespace schedc
