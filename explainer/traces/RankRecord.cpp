#include "explainer/traces/RankRecord.h"

#include "explainer/traces/Launches.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// On the host, a cell begins once its last input has arrived, whatever came before. Only the first
/// half of an overlapped cell may also end with a wait, which is for the second half's input.
Interval afterArrivals(const Trace &trace, const IssuedCell &cell) {
  const auto after = std::ranges::upper_bound(trace.arrivals, cell.window.end);
  if (cell.joinsNext || after == trace.arrivals.begin())
    return cell.window;
  return {std::max(cell.window.start, *std::prev(after)), cell.window.end};
}

/// Cuts off the waits for transfers before and after the bulk of a cell's work.
Interval withoutOuterWaits(const Waits &waits, Interval time) {
  const double work = time.length() - delaysIn(waits, time).transfers;
  const double little = work / 16;
  // Some work may come before the wait for the inputs, such as FSDP's copying of gathered weights.
  // In a tiny stage, merely posting the receive may be most of it.
  double mostBefore = std::max(work / 2, 1e-3);
  Interval trimmed = time;
  double waited = 0;
  for (const auto &[span, activity] : waitsIn(waits, time)) {
    if (activity != SpanKind::Transfer)
      continue;
    const Interval wait = {std::max(span.start, time.start), std::min(span.end, time.end)};
    const double workBefore = wait.start - time.start - waited;
    waited += wait.length();
    if (workBefore <= mostBefore) {
      trimmed.start = wait.end;
      mostBefore = std::min(mostBefore, workBefore + little);
    } else if (work - workBefore <= little) {
      return {trimmed.start, wait.start};
    }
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
    record.isFirstStage = !callsAny(trace, Operator::Kind::Receive, label.time);
    record.isLastStage = !callsAny(trace, Operator::Kind::Send, label.time);
    return;
  }
}

/// ScheduleGPipe computes each loss between the label of its forward and the next.
void addLosses(llvm::MutableArrayRef<IssuedCell> cells) {
  for (const auto &[cell, next] : llvm::zip(cells, llvm::drop_begin(cells))) {
    const Action following = next.actions.front();
    const bool beginsStep = following.pass == Pass::Forward && following.microbatch == 0;
    if (cell.actions.front().pass == Pass::Forward && !beginsStep)
      cell.window.end = next.window.start;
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
  UnlabelledCells inferred =
      llvm::any_of(labelled, isBackward) ? UnlabelledCells() : inferCells(trace);
  if (inferred.cells.empty()) {
    findEndsByTransfers(trace, record);
    if (record.isLastStage)
      addLosses(labelled);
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
  record.hasDeviceTimes = launches.hasWork();
  record.lacksDeviceTimes = !launches.hasWork() && trace.usesNccl;
  std::vector<IssuedCell> cells = findCells(trace, record);
  record.waits = record.hasDeviceTimes ? waitsOnDevice(trace) : waitsOnHost(trace, cells);

  const std::vector<double> sends = sendTimesOf(trace);
  double free = -Costs::unlimited;
  for (IssuedCell &issued : cells) {
    RecordedCell cell{std::move(issued)};
    const std::optional<Interval> time =
        record.hasDeviceTimes ? launches.timeOf(cell.window) : afterArrivals(trace, cell);
    cell.isSeen = time.has_value();
    cell.time = time ? withoutOuterWaits(record.waits, *time)
                     : Interval{cell.window.start, cell.window.start};
    if (!record.hasDeviceTimes)
      cell.time = withoutSchedulesPython(trace, cell.time);
    cell.time = {std::max(free, cell.time.start), std::max(free, cell.time.end)};
    free = cell.time.end;
    cell.within = delaysIn(record.waits, cell.time);
    cell.within.work = 0;
    cell.runsAutograd = callsAny(trace, Operator::Kind::Autograd, cell.window);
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
