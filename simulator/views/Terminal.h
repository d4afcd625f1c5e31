// A timeline in text.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

struct TerminalStyle {
  int columns = 100;
  bool hasColour = false;
};

/// Wraps into a few bands if that leaves room to name every action; else shrinks to one band.
void drawInTerminal(const Timeline &timeline, TerminalStyle style, llvm::raw_ostream &out);

} // namespace schedc
