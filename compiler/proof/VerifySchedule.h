// Decides whether a schedule is sound: complete, and free of deadlock.
#pragma once

#include "compiler/Schedule.h"

namespace schedc {

/// A schedule that `verifySchedule` accepted. There is no other way to make one.
class SoundSchedule {
public:
  const Schedule &operator*() const { return schedule; }
  const Schedule *operator->() const { return &schedule; }

  /// It has forwards only.
  bool isInference() const { return inference; }
  /// The index of the step that runs `action`. Asking for B finds an I, too.
  int stepOf(Action action) const { return index[action]; }

private:
  friend llvm::Expected<SoundSchedule> verifySchedule(Schedule schedule);

  SoundSchedule(Schedule schedule, ActionTable<int> index, bool inference)
      : schedule(std::move(schedule)), index(std::move(index)), inference(inference) {}

  Schedule schedule;
  ActionTable<int> index;
  bool inference;
};

/// Refuses with `malformed` or `deadlock`, and only if the schedule is so. Linear in its size.
/// Every action must lie within the schedule's shape, which the readers see to.
llvm::Expected<SoundSchedule> verifySchedule(Schedule schedule);

} // namespace schedc
