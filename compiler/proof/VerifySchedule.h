// Decides whether a schedule is sound: complete, and free of deadlock.
#pragma once

#include "compiler/Needs.h"
#include "compiler/Schedule.h"

#include <bitset>

namespace schedc {

/// A schedule that `verifySchedule` accepted. There is no other way to make one.
class SoundSchedule {
public:
  const Schedule &operator*() const { return schedule; }
  const Schedule *operator->() const { return &schedule; }

  /// It has forwards only.
  bool isInference() const { return !uses(Pass::Backward) && !uses(Pass::Input); }
  bool uses(Pass pass) const { return passes.test(static_cast<size_t>(pass)); }
  /// The index of the step that runs `action`. Asking for B finds an I, too.
  int stepOf(Action action) const { return index[action]; }
  bool has(Action action) const { return index[action] != none; }

  /// The functions of Needs.h, for this schedule.
  std::optional<Pass> previousInRecipe(Action action) const {
    return schedc::previousInRecipe(action, index.isScheduled());
  }
  template <typename Visit> void forEachNeed(Action action, Visit visit) const {
    schedc::forEachNeed(schedule.shape, action, index.isScheduled(), visit);
  }

private:
  using Passes = std::bitset<verbs.size()>;

  friend llvm::Expected<SoundSchedule> verifySchedule(Schedule schedule);

  SoundSchedule(Schedule schedule, StepIndex index, Passes passes)
      : schedule(std::move(schedule)), index(std::move(index)), passes(passes) {}

  Schedule schedule;
  StepIndex index;
  Passes passes;
};

/// Refuses with `malformed` or `deadlock`, and only if the schedule is so. Linear in its size.
/// Every action must lie within the schedule's shape, which the readers see to.
llvm::Expected<SoundSchedule> verifySchedule(Schedule schedule);

} // namespace schedc
