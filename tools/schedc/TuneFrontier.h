// Shows the objective against memory.
#pragma once

#include "simulator/views/Canvas.h"
#include "tools/common/Report.h"
#include "tuner/Choices.h"
#include "tuner/Frontier.h"

namespace schedc {

struct FrontierView {
  llvm::ArrayRef<Curve> curves;
  llvm::ArrayRef<LibraryPoint> library;
  /// The name of the objective.
  llvm::StringRef measure;
  Unit memoryUnit;
};

/// "with offloading".
llvm::StringRef nameOf(const Curve &curve);

/// A table for each curve, with a bar for each point, and one for the library; the same in JSON.
void reportFrontier(const FrontierView &view, const Choices &choices, Report &report);

llvm::Error drawFrontier(const FrontierView &view, PictureFormat format, llvm::raw_ostream &out);

} // namespace schedc
