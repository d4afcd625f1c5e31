// The rule of memory, and the check against a limit.
//
// A value takes memory from the start of the action that makes it to the end of the last that reads
// it, in the order of the row. So a rank's memory does not depend on timing.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Program.h"
#include "compiler/proof/VerifySchedule.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

/// What a training action does to the memory of its device.
struct MemoryChange {
  /// When it starts.
  double taken = 0;
  /// When it ends. Negative for an I that retains more than F took.
  double freed = 0;
};

/// What `action` leaves on the device. An F whose microbatch has an R makes only what that reads.
inline Value valueMadeBy(Action action, bool isRecomputed) {
  return action.pass == Pass::Forward && isRecomputed ? Value::Checkpoint : action.verb().makes;
}

/// An action turns the value that it reads into the one that it makes. One that builds an
/// activation has the room from its start, and any other gives up the difference at its end.
inline MemoryChange memoryChangeOf(Action action, const Costs &costs, bool isRecomputed = false) {
  const double read = costs.sizeOf(action.verb().reads, action);
  const double made = costs.sizeOf(valueMadeBy(action, isRecomputed), action);
  if (action.verb().makes == Value::Activation)
    return {.taken = made - read};
  return {.freed = read - made};
}

/// The same for an action of `schedule`, which may be for inference.
inline MemoryChange memoryChangeOf(Action action, const Costs &costs,
                                   const SoundSchedule &schedule) {
  if (schedule.isInference())
    return {};
  return memoryChangeOf(action, costs, schedule.has(action.as(Pass::Recompute)));
}

/// Forgives the rounding of decimal costs: three activations of 0.1 fit in 0.3.
inline bool fitsWithin(double memory, double limit) { return memory <= limit * (1 + 1e-12); }

/// Each rank's buffer slots, a slot being as large as the largest message that passes through it.
std::vector<double> bufferMemory(const Program &program, const Costs &costs);

class MemoryModel {
public:
  /// `buffers` comes from `bufferMemory`, or is empty if messages have no size.
  MemoryModel(const SoundSchedule &schedule, const Costs &costs, std::vector<double> buffers = {},
              CollectivePlan collectives = {});

  /// What `rank` holds throughout: static memory and buffers.
  double floorOf(int rank) const { return statics[rank] + buffers[rank]; }
  /// Calls `visit` for each cell of `rank`, with the memory in use while it runs and once it ends.
  void forEachLevel(int rank,
                    llvm::function_ref<void(int cell, double during, double after)> visit) const;
  std::vector<double> peaks() const;
  /// The most that each rank has offloaded to its host.
  std::vector<double> hostPeaks() const;
  /// Refuses with `memory`, naming the first cell past `limit` on the lowest such rank.
  llvm::Error checkWithin(double limit) const;

private:
  Diagnostic explainOverflow(int rank, int cell, bool onceEnded, double needed, double limit) const;
  std::vector<std::string> listValuesAlive(int rank, int cell, bool onceEnded) const;
  std::vector<std::string> listGathered(int rank, int cell) const;

  const SoundSchedule &schedule;
  const Costs &costs;
  std::vector<double> statics;
  std::vector<double> buffers;
  CollectivePlan collectives;
};

} // namespace schedc
