#include "simulator/TimedStep.h"

#include "simulator/CriticalPath.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// The cells of a rank, and for each the time when its stages' weights had been gathered.
std::vector<double> addCells(const Timeline &timeline, int rank, std::vector<TimedCell> &row) {
  std::vector<double> gatheredAt;
  llvm::DenseMap<int, double> latestGather;
  bool joinsPrevious = false;
  for (const auto &[instruction, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    const Action action = instruction.action();
    if (instruction.op == Op::Gather)
      latestGather[action.stage] = time.end;
    if (instruction.op != Op::Compute || instruction.lane() != Lane::Compute)
      continue;
    // A runtime may run the halves of an overlapped cell in turn, and they are then two cells.
    if (!joinsPrevious || row.back().time != time) {
      row.push_back({{}, {}, time});
      gatheredAt.push_back(0);
    }
    row.back().actions.push_back(action);
    row.back().gives.push_back(action);
    gatheredAt.back() = std::max(gatheredAt.back(), latestGather.lookup(action.stage));
    joinsPrevious = instruction.step.joinsNext;
  }
  return gatheredAt;
}

} // namespace

Delays &Delays::operator+=(const Delays &other) {
  transfers += other.transfers;
  collectives += other.collectives;
  host += other.host;
  work += other.work;
  return *this;
}

CellKind kindOf(const TimedCell &cell) {
  const Action first = cell.actions.front();
  const Action last = cell.actions.back();
  return {first.stage, static_cast<int>(first.pass), last.stage, static_cast<int>(last.pass)};
}

Interval TimedStep::extent() const {
  Interval all = {Costs::unlimited, -Costs::unlimited};
  for (const std::vector<TimedCell> &row : rows)
    if (!row.empty())
      all = {std::min(all.start, row.front().time.start), std::max(all.end, row.back().time.end)};
  return all;
}

double TimedStep::busy(int rank) const {
  double sum = otherWork[rank];
  for (const TimedCell &cell : rows[rank])
    sum += cell.busy();
  return sum;
}

double medianOf(std::vector<double> values) {
  const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::map<CellKind, double> medianByKind(const TimedStep &step,
                                        llvm::function_ref<double(const TimedCell &)> measure) {
  std::map<CellKind, std::vector<double>> samples;
  for (const std::vector<TimedCell> &row : step.rows)
    for (const TimedCell &cell : row)
      samples[kindOf(cell)].push_back(measure(cell));
  std::map<CellKind, double> medians;
  for (auto &[kind, values] : samples)
    medians[kind] = medianOf(std::move(values));
  return medians;
}

double inputsMadeAt(const Shape &shape, const TimedCell &cell, const ActionTable<double> &endOf) {
  double latest = 0;
  for (const Action action : cell.actions)
    shape.forEachReceived(
        action, [&](Message message) { latest = std::max(latest, endOf[message.producer]); });
  return latest;
}

ActionTable<double> endsOf(const TimedStep &step) {
  ActionTable<double> endOf(step.shape, 0);
  for (const std::vector<TimedCell> &row : step.rows)
    for (const TimedCell &cell : row)
      for (const Action action : cell.gives)
        endOf[action] = cell.time.end;
  return endOf;
}

TimedStep timedStepOf(const Timeline &timeline, bool isMeasured) {
  const Shape &shape = timeline.program.shape;
  TimedStep step{shape, std::vector<std::vector<TimedCell>>(shape.ranks)};
  std::vector<std::vector<double>> gatheredAt(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    gatheredAt[rank] = addCells(timeline, rank, step.rows[rank]);

  const Interval extent = step.extent();
  const ActionTable<double> endOf = endsOf(step);
  const ActionTable<std::optional<Arrival>> arrivals = latestArrivals(timeline);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    double now = extent.start;
    for (auto &&[cell, gathered] : llvm::zip(step.rows[rank], gatheredAt[rank])) {
      now = std::max(now, inputsMadeAt(shape, cell, endOf));
      const auto waitUntil = [&, start = cell.time.start](double time) {
        const double wait = std::max(0.0, std::min(time, start) - now);
        now += wait;
        return wait;
      };
      for (const Action action : cell.actions)
        if (const std::optional<Arrival> &arrival = arrivals[action])
          cell.before.transfers += waitUntil(arrival->time);
      cell.before.collectives = waitUntil(gathered);
      (isMeasured ? cell.before.host : cell.before.transfers) += waitUntil(cell.time.start);
      now = cell.time.end;
    }
  }

  // Only a gather can come before the first cell, and only a reduce after the last.
  step.outside.collectives = extent.start + (figuresOf(timeline).makespan() - extent.end);
  step.otherWork.resize(shape.ranks);
  step.usual = medianByKind(step, [](const TimedCell &cell) { return cell.busy(); });
  return step;
}

Timeline withTimesOf(const TimedStep &step, Timeline timeline) {
  ActionTable<Interval> timeOf(step.shape, {});
  ActionTable<double> transfersBefore(step.shape, 0);
  for (const std::vector<TimedCell> &row : step.rows)
    for (const TimedCell &cell : row)
      for (const Action action : cell.actions)
        std::tie(timeOf[action], transfersBefore[action]) =
            std::pair(cell.time, cell.before.transfers);
  const ActionTable<double> endOf = endsOf(step);
  const double origin = step.extent().start;
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    double now = origin;
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      time = {now, now};
      if (instruction.isTransfer()) {
        const Message message = instruction.message();
        const double taken = timeOf[message.consumer].start;
        const double made = std::min(endOf[message.producer], taken);
        time = {made, std::min(made + transfersBefore[message.consumer], taken)};
      } else if (instruction.op == Op::Compute && instruction.lane() == Lane::Compute) {
        time = timeOf[instruction.action()];
        now = time.end;
      }
      time = {time.start - origin, time.end - origin};
    }
  }
  return timeline;
}

} // namespace schedc
