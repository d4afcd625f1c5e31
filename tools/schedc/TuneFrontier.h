// Shows the objective against memory.
#pragma once

#include "simulator/views/Canvas.h"
#include "tools/common/Report.h"
#include "tuner/Choices.h"
#include "tuner/Tune.h"

namespace schedc {

/// A table with a bar for each point, and the same in JSON. `measure` names the objective.
void reportFrontier(llvm::ArrayRef<Tuned> frontier, const Choices &choices, llvm::StringRef measure,
                    Report &report);

llvm::Error drawFrontier(llvm::ArrayRef<Tuned> frontier, llvm::StringRef measure,
                         PictureFormat format, llvm::raw_ostream &out);

} // namespace schedc
