// A timeline in text.
#pragma once

#include "simulator/views/Scene.h"

namespace schedc {

struct TerminalStyle {
  int columns = 100;
  bool hasColour = false;
};

/// Wraps into as many bands as fit a screen, with room to name every action. A longer step has its
/// steady state folded, or failing that becomes one band of summary.
llvm::Error drawInTerminal(const Scene &scene, TerminalStyle style, llvm::raw_ostream &out);

} // namespace schedc
