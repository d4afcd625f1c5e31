// The programs that a pipeline runs, lowered from its schedule.
#pragma once

#include "compiler/lowering/Lower.h"
#include "schedc/CompiledSchedule.h"

namespace schedc {

/// A measured step keeps its program alive.
using ProgramPointer = std::shared_ptr<const ProvedProgram>;

/// One to train and one to evaluate, for one count of microbatches.
class Programs {
public:
  /// `costs` stand in for the schedule's own. `how` is for training.
  Programs(const CompiledSchedule &schedule, const Costs &costs, RuntimeLowering how);

  /// Throws if there is no such program.
  const ProgramPointer &select(bool trains) const;
  /// The one that trains, if there is one.
  const Program &main() const { return training ? **training : **inference; }
  /// Covers both programs.
  uint64_t fingerprint() const { return hash; }

private:
  ProgramPointer training;
  ProgramPointer inference;
  /// Why there is no `inference`, although there is a `training`.
  std::optional<Diagnostic> inferenceFault;
  uint64_t hash = 0;
};

} // namespace schedc
