// Times cells, transfers and collectives: each waits for its lane, and for the values that it
// reads.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Program.h"
#include "compiler/Tables.h"
#include "compiler/timing/Lanes.h"

#include "llvm/ADT/DenseMap.h"

namespace schedc {

/// For each rank, when each instruction occupies its lane. Both steps of an overlapped cell have
/// the cell's time, and an O or an L has its copy's.
using ProgramTimes = std::vector<std::vector<Interval>>;

/// Follows every lane of every rank. The caller chooses the order, and must give it each action
/// after the ones that it needs.
class Clock {
public:
  Clock(const Shape &shape, const Costs &costs)
      : shape(shape), costs(costs), lanes(shape.ranks), arrivedAt(shape, notYet),
        copiedAt(shape, 0) {}

  double now(int rank, Lane lane) const { return lanes[rank].now(lane); }
  /// Holds `lane` of `rank` back until `time`.
  void holdUntil(int rank, Lane lane, double time) { lanes[rank].holdUntil(lane, time); }

  /// How many of the messages that `cell` takes from other ranks have not been sent.
  int unsentInputsOf(Cell cell) const {
    int count = 0;
    for (const Step &step : cell)
      shape.forEachReceived(
          step.action, [&](Message message) { count += arrivedAt[message] == notYet ? 1 : 0; });
    return count;
  }

  /// The order of a row meets the needs within it. So only what comes from another lane can delay a
  /// cell: a message, a copy, or gathered weights.
  Interval runCell(int rank, Cell cell) {
    const Action first = cell.front().action;
    if (first.verb().lane == Lane::Copy) {
      const Interval time = lanes[rank].run(Lane::Copy, 0, costs.timeOf(first));
      copiedAt[first.as(Pass::Offload)] = time.end;
      return time;
    }
    double readyAt = 0;
    const auto await = [&](double time) { readyAt = std::max(readyAt, time); };
    for (const Step &step : cell) {
      const Action action = step.action;
      shape.forEachReceived(action, [&](Message message) { await(arrivedAt[message]); });
      await(std::as_const(copiedAt)[action.as(Pass::Offload)]);
      if (!gatheredAt.empty() && computes(action.pass))
        await(gatheredAt.lookup({rank, action.stage}));
    }
    return lanes[rank].run(Lane::Compute, readyAt, costs.timeOf(cell));
  }

  /// Moves a message that was made at `madeAt`. It occupies the communication lanes of both ranks,
  /// and then travels for the latency.
  Interval runTransfer(Message message, double madeAt) {
    const Interval time = lanes[shape.rankOf(message.producer)].sendTo(
        lanes[shape.rankOf(message.consumer)], madeAt, costs.sizeOf(message) / costs.bandwidth);
    arrivedAt[message] = time.end + costs.latency;
    return time;
  }

  /// A gather, a release or a reduce, which follows the cells so far.
  Interval runCollective(int rank, Op op, int stage) {
    if (op == Op::Release)
      return {now(rank, Lane::Compute), now(rank, Lane::Compute)};
    const StageCosts &cost = costs.stages[stage];
    const Interval time =
        lanes[rank].run(Lane::Collective, 0, op == Op::Gather ? cost.gather : cost.reduce);
    if (op == Op::Gather && time.end > now(rank, Lane::Compute))
      gatheredAt[{rank, stage}] = time.end;
    return time;
  }

private:
  static constexpr double notYet = -1;

  const Shape &shape;
  const Costs &costs;
  std::vector<Lanes> lanes;
  MessageTable<double> arrivedAt;
  /// Under an activation's O: when its latest copy ends, in either direction.
  ActionTable<double> copiedAt;
  /// By rank and stage.
  llvm::DenseMap<std::pair<int, int>, double> gatheredAt;
};

} // namespace schedc
