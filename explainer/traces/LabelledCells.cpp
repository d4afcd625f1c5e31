#include "explainer/traces/FindCells.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// When the backward of an overlapped cell began or, if it came first, ended. Nothing if the
/// forward ran on another thread meanwhile, or if the trace does not show the backward.
std::optional<double> boundaryOfHalves(const Trace &trace, const IssuedCell &cell) {
  std::optional<Interval> backward;
  int engineThread = none;
  for (const Operator &call : startingIn(trace.operators, cell.window)) {
    if (call.kind == Operator::Kind::Autograd) {
      backward = {backward.value_or(call.time).start, call.time.end};
      engineThread = call.thread;
    }
  }
  const auto isElsewhere = [&](const Operator &call) { return call.thread != engineThread; };
  if (!backward || std::ranges::any_of(startingIn(trace.operators, *backward), isElsewhere))
    return std::nullopt;
  return cell.actions.front().pass == Pass::Forward ? backward->start : backward->end;
}

/// ScheduleGPipe's labels hold the sends of their outputs too.
Interval withoutSends(const Trace &trace, Interval window) {
  for (const Operator &call : startingIn(trace.operators, window))
    if (call.kind == Operator::Kind::Send)
      return {window.start, call.time.start};
  return window;
}

} // namespace

std::vector<IssuedCell> labelledCells(const Trace &trace) {
  std::vector<IssuedCell> cells;
  for (const auto &[time, parts, rank] : trace.labels) {
    const Action first = parts.front().action();
    if (parts.front().op != Op::Compute)
      continue;
    if (!cells.empty() && time.start < cells.back().window.end) {
      // schedc shows an overlapped cell as one label within another.
      llvm::SmallVectorImpl<Action> &outer = cells.back().actions;
      if (outer.size() == 1 && canOverlap(outer.front().pass, first.pass))
        outer.push_back(first);
      continue;
    }
    IssuedCell cell{{first}, first.stage == none ? withoutSends(trace, time) : time};
    if (parts.size() == 2) {
      const Action second = parts.back().action();
      cell.actions.push_back(second);
      if (const std::optional<double> boundary = boundaryOfHalves(trace, cell)) {
        cells.push_back({{first}, {time.start, *boundary}, /*joinsNext=*/true});
        cell = {{second}, {*boundary, time.end}};
      }
    }
    cells.push_back(std::move(cell));
  }
  return cells;
}

} // namespace schedc
