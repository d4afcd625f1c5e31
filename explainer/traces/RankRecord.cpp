#include "explainer/traces/RankRecord.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Finds the kernels that the host launched at a given time.
class Launches {
public:
  explicit Launches(const Trace &trace) {
    for (const Kernel &kernel : trace.kernels)
      if (kernel.activity == Activity::Work)
        kernels.push_back(&kernel);
    std::ranges::stable_sort(kernels, {}, &Kernel::launchedAt);
  }

  bool empty() const { return kernels.empty(); }

  /// From the first start to the last end of those launched within `window`. Only the stream that
  /// does most of their work counts, since copies for collectives run beside it and outlast it.
  std::optional<Interval> timeOf(Interval window) const {
    struct Stream {
      Interval time = {Costs::unlimited, -Costs::unlimited};
      double busy = 0;
    };
    std::map<int, Stream> streams;
    for (const Kernel *kernel : std::ranges::subrange(from(window.start), from(window.end))) {
      auto &[time, busy] = streams[kernel->stream];
      time = {std::min(time.start, kernel->time.start), std::max(time.end, kernel->time.end)};
      busy += kernel->time.length();
    }
    if (streams.empty())
      return std::nullopt;
    return std::ranges::max_element(streams, {},
                                    [](const auto &entry) { return entry.second.busy; })
        ->second.time;
  }

  /// When the device has done what the host had launched by `hostTime`.
  double catchUpWith(double hostTime) const {
    const auto after = from(hostTime);
    return after == kernels.begin() ? hostTime : std::max(hostTime, (*std::prev(after))->time.end);
  }

private:
  std::vector<const Kernel *>::const_iterator from(double time) const {
    return std::ranges::lower_bound(kernels, time, {}, &Kernel::launchedAt);
  }

  std::vector<const Kernel *> kernels;
};

/// Cuts off the waits for transfers before and after the bulk of a cell's work.
Interval withoutOuterWaits(const Waits &waits, Interval time) {
  const double work = time.length() - delaysIn(waits, time).transfers;
  // A little may come before the wait, such as FSDP's copying of gathered weights. Even in a
  // tiny stage, posting the receive may take a millisecond.
  const double little = std::max(work / 16, 1e-3);
  Interval trimmed = time;
  double waited = 0;
  for (const auto &[span, activity] : waitsIn(waits, time)) {
    if (activity != Activity::Transfer)
      continue;
    const Interval wait = {std::max(span.start, time.start), std::min(span.end, time.end)};
    const double workBefore = wait.start - time.start - waited;
    waited += wait.length();
    if (workBefore <= little)
      trimmed.start = wait.end;
    else if (work - workBefore <= work / 16)
      return {trimmed.start, wait.start};
  }
  return trimmed;
}

/// On the host, cuts off the schedule's own Python before a cell's first operator and after its
/// last. A longer silence is the stage's, which may compute outside PyTorch.
Interval withoutSchedulesPython(const Trace &trace, Interval time) {
  Interval operators = {time.end, time.start};
  for (const Operator &call : startingIn(trace.operators, time))
    if (call.kind != Operator::Kind::Bookkeeping)
      operators = {std::min(operators.start, call.time.start),
                   std::clamp(call.time.end, operators.end, time.end)};
  const double longest = std::min(2e-3, time.length() / 10);
  return {operators.start - time.start < longest ? operators.start : time.start,
          time.end - operators.end < longest ? operators.end : time.end};
}

/// When the host posted each send.
std::vector<double> sendTimesOf(const Trace &trace) {
  std::vector<double> times;
  for (const Operator &call : trace.operators)
    if (call.kind == Operator::Kind::Send)
      times.push_back(call.time.start);
  for (const Label &label : trace.labels)
    if (label.parts.front().op == Op::Send)
      times.push_back(label.time.start);
  std::ranges::sort(times);
  return times;
}

/// Under ScheduleGPipe the first stage's forwards receive nothing, and the last stage's send
/// nothing. The last forward is looked at, since the very first may also pass shapes around.
void findEndsByTransfers(const Trace &trace, RankRecord &record) {
  for (const Label &label : llvm::reverse(trace.labels)) {
    if (label.parts.front().action().pass != Pass::Forward)
      continue;
    const auto lacks = [&](Operator::Kind kind) {
      return std::ranges::count(startingIn(trace.operators, label.time), kind, &Operator::kind) ==
             0;
    };
    record.isFirstStage = lacks(Operator::Kind::Receive);
    record.isLastStage = lacks(Operator::Kind::Send);
    return;
  }
}

std::vector<IssuedCell> findCells(const Trace &trace, RankRecord &record) {
  std::vector<IssuedCell> labelled = labelledCells(trace);
  const auto namesStage = [](const IssuedCell &cell) { return cell.actions.front().stage != none; };
  if (llvm::any_of(labelled, namesStage)) {
    llvm::erase_if(labelled, std::not_fn(namesStage));
    return labelled;
  }
  // Forwards alone may be an evaluation beside the training under Schedule1F1B.
  UnlabelledCells inferred = inferCells(trace);
  const auto isBackward = [](const IssuedCell &cell) {
    return cell.actions.front().pass == Pass::Backward;
  };
  if (llvm::any_of(labelled, isBackward) || inferred.cells.empty()) {
    findEndsByTransfers(trace, record);
    return labelled;
  }
  record.isFirstStage = inferred.isFirstStage;
  record.isLastStage = inferred.isLastStage;
  return std::move(inferred.cells);
}

void dropWaitsWithinCells(RankRecord &record) {
  auto cell = record.cells.begin();
  Waits between;
  for (const Span &span : record.waits) {
    while (cell != record.cells.end() && cell->time.end < span.time.end)
      ++cell;
    if (cell == record.cells.end() || span.time.start < cell->time.start)
      between.push_back(span);
  }
  record.waits = std::move(between);
}

} // namespace

RankRecord recordOf(const Trace &trace, int rank) {
  RankRecord record{trace.path, trace.host, trace.origin, rank, trace.groups};
  const Launches launches(trace);
  record.hasDeviceTimes = !launches.empty();
  record.lacksDeviceTimes = launches.empty() && trace.backend == "nccl";
  std::vector<IssuedCell> cells = findCells(trace, record);
  record.waits = record.hasDeviceTimes ? waitsOnDevice(trace) : waitsOnHost(trace, cells);

  const std::vector<double> sends = sendTimesOf(trace);
  double free = -Costs::unlimited;
  for (IssuedCell &issued : cells) {
    RecordedCell cell{std::move(issued)};
    const std::optional<Interval> time =
        record.hasDeviceTimes ? launches.timeOf(cell.window) : cell.window;
    cell.isSeen = time.has_value();
    cell.time = time ? withoutOuterWaits(record.waits, *time)
                     : Interval{cell.window.start, cell.window.start};
    if (!record.hasDeviceTimes)
      cell.time = withoutSchedulesPython(trace, cell.time);
    cell.time = {std::max(free, cell.time.start), std::max(free, cell.time.end)};
    free = cell.time.end;
    cell.within = delaysIn(record.waits, cell.time);
    cell.within.work = 0;
    const auto send = std::ranges::lower_bound(sends, cell.window.end);
    cell.sentAt = send == sends.end() ? cell.window.end : *send;
    record.cells.push_back(std::move(cell));
  }
  dropWaitsWithinCells(record);

  for (const Label &label : trace.labels)
    if (const Instruction &part = label.parts.front(); part.isTransfer())
      record.edges.emplace(part.message().earlierStage(), part.message().laterStage());
  for (const StepMark &mark : trace.marks)
    record.marks.emplace_back(
        mark, Interval{launches.catchUpWith(mark.time.start), launches.catchUpWith(mark.time.end)});
  return record;
}

} // namespace schedc
