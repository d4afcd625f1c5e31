// What the commands that cut one model for several schedules have in common.
#pragma once

#include "planner/recut/Recutter.h"
#include "tools/schedc/Commands.h"

namespace schedc {

/// The lists of `costs` may have any length. With none, or no file, the model has `ranks` stages.
llvm::Expected<planner::Recutter> readRecutter(const SourcePtr &costs, int ranks, int microbatches,
                                               double memoryLimit);

/// The layers of each stage.
llvm::json::Array layersOf(const planner::Split &split);

} // namespace schedc
