// Finds when a rank's host issued each of its cells.
#pragma once

#include "explainer/traces/Trace.h"

namespace schedc {

struct IssuedCell {
  /// One, or two that really overlapped.
  llvm::SmallVector<Action, 2> actions;
  /// It may begin with a wait for the inputs.
  Interval window;
  /// It is the first half of an overlapped cell, whose halves ran in turn.
  bool joinsNext = false;
};

inline bool isBackward(const IssuedCell &cell) {
  return cell.actions.front().pass == Pass::Backward;
}

/// The cells that the labels name. Those of PyTorch's ScheduleGPipe have the stage `none`.
std::vector<IssuedCell> labelledCells(const Trace &trace);

struct UnlabelledCells {
  /// Their stage and their microbatch are `none`.
  std::vector<IssuedCell> cells;
  bool isFirstStage = false;
  bool isLastStage = false;
};

/// The forwards and backwards of PyTorch's Schedule1F1B, which labels nothing. They are found
/// between its sends and receives. There are none if the trace has no backward between transfers.
UnlabelledCells inferCells(const Trace &trace);

} // namespace schedc
