// The timing rule: when a cell or a transfer can start, and when it ends.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Program.h"

namespace schedc {

struct Interval {
  double start = 0;
  double end = 0;

  bool operator==(const Interval &) const = default;
  double length() const { return end - start; }
};

/// For each rank, the time of each instruction. Both steps of an overlapped cell have the cell's.
using ProgramTimes = std::vector<std::vector<Interval>>;

/// Follows both streams of every rank. The caller chooses the order, and must give it each action
/// after the ones that it needs.
class Clock {
public:
  Clock(const Shape &shape, const Costs &costs)
      : shape(shape), costs(costs), freeAt(shape.ranks, {0, 0}), outputAt(shape, notYet) {}

  /// Holds `stream` of `rank` back until `time`.
  void holdUntil(int rank, Stream stream, double time) {
    freeAt[rank][stream] = std::max(freeAt[rank][stream], time);
  }
  double now(int rank, Stream stream) { return freeAt[rank][stream]; }

  /// When the tensor that `action` takes from another rank has arrived, or `notYet`.
  double arrivalFor(Action action) const {
    return shape.sourceOf(action) == none ? 0 : outputAt[onward(action, -1)];
  }

  /// Needs within one rank are met by the order of its row, so only arrivals can delay a cell.
  Interval runCell(int rank, Cell cell) {
    for (const Step &step : cell)
      holdUntil(rank, Stream::Compute, arrivalFor(step.action));
    const double start = freeAt[rank].compute;
    freeAt[rank].compute = start + costs.timeOf(cell);
    return {start, freeAt[rank].compute};
  }

  /// Moves the tensor that `producer` made at `madeAt`. It occupies both communication streams,
  /// and then travels for the latency.
  Interval runTransfer(Action producer, double madeAt) {
    double &sender = freeAt[shape.rankOf(producer)].communication;
    double &receiver = freeAt[shape.destinationOf(producer)].communication;
    const double start = std::max({madeAt, sender, receiver});
    sender = receiver = start + costs.sizeSentBy(producer) / costs.bandwidth;
    outputAt[producer] = sender + costs.latency;
    return {start, sender};
  }

  static constexpr double notYet = -1;

private:
  const Shape &shape;
  const Costs &costs;
  std::vector<PerStream<double>> freeAt;
  ActionTable<double> outputAt;
};

} // namespace schedc
