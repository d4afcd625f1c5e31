// Finds a shortest cycle of waits in a schedule that is stuck, and puts it into words.
#pragma once

#include "compiler/Needs.h"
#include "compiler/Program.h"

#include <variant>

namespace schedc {

struct Wait {
  Instruction waiter;
  Instruction awaited;
};

struct Deadlock {
  std::variant<Schedule, Program> stuck;
  /// What each wait is for runs no sooner than the next wait's waiter, and so round.
  std::vector<Wait> cycle;
};

/// `index` gives each action's step, and `heads` the first cell that each rank cannot run.
/// A cycle's length is the number of times that one action needs another: standing in line on
/// one's own rank counts for nothing.
Diagnostic explainDeadlock(Schedule schedule, const StepIndex &index, llvm::ArrayRef<int> heads);

/// Walks a cycle of waits among a program's instructions.
Diagnostic explainDeadlock(const Program &program, std::vector<Wait> cycle);

} // namespace schedc
