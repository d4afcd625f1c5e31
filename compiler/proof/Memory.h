// The memory rule, and the check against a limit.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Program.h"
#include "compiler/proof/VerifySchedule.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

/// What a training action takes when it starts.
inline double memoryTakenBy(Action action, const Costs &costs) {
  return action.pass == Pass::Forward ? costs.stages[action.stage].activation : 0;
}

/// What a training action frees when it ends. Negative for an I that retains more than F took.
inline double memoryFreedBy(Action action, const Costs &costs) {
  const StageCosts &stage = costs.stages[action.stage];
  switch (action.pass) {
  case Pass::Forward:
    return 0;
  case Pass::Backward:
    return stage.activation;
  case Pass::Input:
    return stage.activation - stage.retained;
  case Pass::Weight:
    return stage.retained;
  }
  llvm_unreachable("unknown pass");
}

/// Forgives the rounding of decimal costs: three activations of 0.1 fit in 0.3.
inline bool fitsWithin(double memory, double limit) { return memory <= limit * (1 + 1e-12); }

/// Each rank's buffer slots, a slot being as large as the largest message that passes through it.
std::vector<double> bufferMemory(const Program &program, const Costs &costs);

/// A rank's memory does not depend on timing, only on the order of its own row.
class MemoryModel {
public:
  /// `buffers` comes from `bufferMemory`, or is empty if messages have no size.
  MemoryModel(const SoundSchedule &schedule, const Costs &costs, std::vector<double> buffers = {});

  /// What `rank` holds throughout: static memory and buffers.
  double floorOf(int rank) const { return statics[rank] + buffers[rank]; }
  /// Calls `visit` for each cell of `rank`, with the memory in use while it runs and once it ends.
  void forEachLevel(int rank,
                    llvm::function_ref<void(int cell, double during, double after)> visit) const;
  std::vector<double> peaks() const;
  /// Refuses with `memory`, naming the first cell past `limit` on the lowest such rank.
  llvm::Error checkWithin(double limit) const;

private:
  Diagnostic explainOverflow(int rank, int cell, bool onceEnded, double needed, double limit) const;

  const SoundSchedule &schedule;
  const Costs &costs;
  std::vector<double> statics;
  std::vector<double> buffers;
};

} // namespace schedc
