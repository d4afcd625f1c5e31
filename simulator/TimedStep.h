// One training step, simulated or measured, with what delayed each of its cells.
#pragma once

#include "simulator/Simulate.h"

#include <map>

namespace schedc {

/// How a rank spent time that went to none of its actions.
struct Delays {
  double transfers = 0;
  double collectives = 0;
  double host = 0;
  /// Work that is no part of the schedule, such as the optimizer's. The rank is not idle then.
  double work = 0;

  double total() const { return transfers + collectives + host + work; }
  Delays &operator+=(const Delays &other);
};

struct TimedCell {
  /// One, or two that overlap.
  llvm::SmallVector<Action, 2> actions;
  /// The actions whose outputs leave when it ends. They are its own, unless a runtime runs the
  /// halves of an overlapped cell in turn and sends only after both.
  llvm::SmallVector<Action, 2> gives;
  Interval time;
  /// From when the rank was free and the cell's inputs were made, to its start. No rank is free
  /// before the step's first cell starts.
  Delays before = {};
  /// Within `time`, such as the gaps between its kernels.
  Delays within = {};

  double busy() const { return std::max(0.0, time.length() - within.total()); }
};

/// The stage and the pass of each action of a cell. Cells of one kind should take the same time.
using CellKind = std::array<int, 4>;
CellKind kindOf(const TimedCell &cell);

struct TimedStep {
  Shape shape;
  /// The cells of each rank's compute lane, in an order that cannot deadlock.
  std::vector<std::vector<TimedCell>> rows;
  /// Before the first cell of any rank, and after the last.
  Delays outside = {};
  /// For each rank, all its work that is no part of the schedule.
  std::vector<double> otherWork = {};
  /// How long each kind of cell is busy when nothing is amiss.
  std::map<CellKind, double> usual = {};

  /// From the first cell's start to the last one's end.
  Interval extent() const;
  double length() const { return extent().length() + outside.total(); }
  double busy(int rank) const;
};

/// The lower of the middle two, if their number is even. `values` must not be empty.
double medianOf(std::vector<double> values);

/// For each kind of cell in `step`, the median of what `measure` gives.
std::map<CellKind, double> medianByKind(const TimedStep &step,
                                        llvm::function_ref<double(const TimedCell &)> measure);

/// When the last of the messages that `cell` takes from other ranks was made, or 0 if it has none.
double inputsMadeAt(const Shape &shape, const TimedCell &cell, const ActionTable<double> &endOf);
/// When each action of `step` gives its outputs.
ActionTable<double> endsOf(const TimedStep &step);

/// A delay that no transfer, copy or gather accounts for is the host's in a measured timeline. In a
/// simulated one it is the latency.
TimedStep timedStepOf(const Timeline &timeline, bool isMeasured);

/// The reverse, for the views: `timeline`, which has the same schedule, with the times of `step`.
/// They count from its first cell.
Timeline withTimesOf(const TimedStep &step, Timeline timeline);

} // namespace schedc
