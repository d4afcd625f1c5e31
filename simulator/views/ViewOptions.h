// What a user may choose about any view.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Diagnostic.h"
#include "compiler/timing/Lanes.h"

namespace schedc {

inline constexpr Interval allTime = {0, Costs::unlimited};

struct ViewOptions {
  /// In the numbers of the time axis.
  Interval window = allTime;
  /// Draw every action, and let the view outgrow its page.
  bool isFull = false;
  /// Empty for the schedule's name and shape.
  std::string title = {};
  /// As `Unit::printedIn` takes them.
  Unit timeUnit = {};
  Unit memoryUnit = {};
};

/// "2..3.5", "2.." or "..3.5". Refuses anything else as `usage`, in a message that begins with
/// `name`.
llvm::Expected<Interval> readWindow(llvm::StringRef name, llvm::StringRef word);

} // namespace schedc
