// A timeline to scale, with a row for each rank.
#pragma once

#include "simulator/views/Canvas.h"
#include "simulator/views/Scene.h"

namespace schedc {

/// Each action that is drawn is a node that bears its name, such as "2I5".
llvm::Error drawTimeline(const Scene &scene, PictureFormat format, llvm::raw_ostream &out);

} // namespace schedc
