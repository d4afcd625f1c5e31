// Between two of Schedule1F1B's transfers there is nothing, or one of these:
//
//   on a middle stage   a forward, and then a send; or a backward
//   on the first stage  the same; or a backward and a forward, and then a send
//   on the last stage   a forward and a backward
//
// A backward is known by the autograd engine's events, and a forward by the other operators.

#include "explainer/traces/FindCells.h"
#include "simulator/TimedStep.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc {
namespace {

/// From one transfer's call to the next.
struct Stretch {
  Interval time;
  std::optional<Interval> backward = {};
  /// When the last of its operators ended, if it has any outside the backward.
  std::optional<double> lastOperator = {};
  /// When a batch was last cut into microbatches, which begins a step.
  double lastSplit = -Costs::unlimited;
  bool followsReceive = false;
  bool endsInSend = false;

  bool isLoneForward() const { return !backward && lastOperator && endsInSend; }
};

std::vector<Stretch> stretchesOf(const Trace &trace) {
  if (trace.operators.empty())
    return {};
  const Interval first = trace.operators.front().time;
  std::vector<Stretch> stretches = {{{first.start, first.start}}};
  double nestedUntil = first.start;
  for (const Operator &call : trace.operators) {
    Stretch &current = stretches.back();
    const bool isAutograd = call.kind == Operator::Kind::Autograd;
    if (call.time.start < nestedUntil && !isAutograd)
      continue;
    nestedUntil = std::max(nestedUntil, call.time.end);
    current.time.end = call.isTransfer() ? call.time.start : nestedUntil;
    if (call.isTransfer()) {
      current.endsInSend = call.kind == Operator::Kind::Send;
      stretches.push_back(
          {.time = {call.time.end, call.time.end}, .followsReceive = !current.endsInSend});
    } else if (isAutograd) {
      current.backward = {current.backward.value_or(call.time).start, nestedUntil};
    } else if (call.kind == Operator::Kind::SplitBatch) {
      current.lastSplit = call.time.end;
    } else if (call.kind == Operator::Kind::Compute) {
      current.lastOperator = call.time.end;
    }
  }
  return stretches;
}

/// The first stage's first forward follows no receive, so its stretch reaches back into the step
/// before. This cuts off what is known to be no part of it.
Interval withinStep(const Trace &trace, const Stretch &stretch, Interval window) {
  const auto startAfter = [&](double time) {
    if (time < window.end)
      window.start = std::max(window.start, time);
  };
  startAfter(stretch.lastSplit);
  for (const StepMark &mark : startingIn(trace.marks, window))
    startAfter(mark.time.start);
  const auto after =
      std::ranges::upper_bound(trace.optimizerSteps, window.end, {}, &Interval::start);
  if (after != trace.optimizerSteps.begin())
    startAfter(std::prev(after)->end);
  return window;
}

/// While it warms up, a stage waits for its previous send between a forward and the next send. Over
/// Gloo only the end of that wait shows, and a silence before it may as well be the stage's Python.
/// So such a forward is taken to last as long as the others do, as far as its operators allow.
void endForwardsBeforeWaits(const Trace &trace, std::vector<IssuedCell> &cells,
                            llvm::ArrayRef<std::pair<size_t, const Stretch *>> forwards) {
  std::vector<double> waitEnds = {-Costs::unlimited, Costs::unlimited};
  for (const auto &[time, activity] : trace.glooWork)
    if (activity == SpanKind::Transfer)
      waitEnds.push_back(time.end);
  std::ranges::sort(waitEnds);

  std::vector<double> certainLengths;
  struct Doubtful {
    Interval *window;
    double start;
    /// From its last operator to just before the end of the wait.
    Interval possibleEnds;
  };
  std::vector<Doubtful> doubtful;
  for (const auto &[index, stretch] : forwards) {
    Interval &window = cells[index].window;
    const double lastOperator = stretch->lastOperator.value_or(window.start);
    const auto nextWait = std::ranges::upper_bound(waitEnds, lastOperator);
    const double start = std::max(window.start, *std::prev(nextWait));
    if (*nextWait > window.end)
      certainLengths.push_back(window.end - start);
    else
      doubtful.push_back({&window, start, {lastOperator, std::nextafter(*nextWait, lastOperator)}});
  }
  const double usual = certainLengths.empty() ? 0 : medianOf(std::move(certainLengths));
  for (const auto &[window, start, ends] : doubtful)
    window->end = std::clamp(start + usual, ends.start, ends.end);
}

} // namespace

UnlabelledCells inferCells(const Trace &trace) {
  const std::vector<Stretch> stretches = stretchesOf(trace);
  std::vector<const Stretch *> backwards;
  for (const Stretch &stretch : stretches)
    if (stretch.backward)
      backwards.push_back(&stretch);
  // Without receives between them, as on a frozen first stage, backwards cannot be told apart.
  if (backwards.size() < 2 ||
      std::ranges::count(trace.operators, Operator::Kind::Receive, &Operator::kind) == 0)
    return {};

  // The first stage sends nothing after its last but one backward. The last stage has each forward
  // before a backward, so what looks like a lone one there is a first step passing shapes around.
  UnlabelledCells found;
  found.isFirstStage = !backwards.end()[-2]->endsInSend;
  found.isLastStage =
      !found.isFirstStage &&
      llvm::count_if(stretches, std::mem_fn(&Stretch::isLoneForward)) < std::ssize(backwards);

  std::vector<std::pair<size_t, const Stretch *>> sentForwards;
  const auto add = [&](Pass pass, Interval window) {
    found.cells.push_back(
        {{{none, pass, none}}, {window.start, std::max(window.start, window.end)}});
  };
  const auto addSentForward = [&](const Stretch &stretch, double start) {
    sentForwards.emplace_back(found.cells.size(), &stretch);
    add(Pass::Forward, withinStep(trace, stretch, {start, stretch.time.end}));
  };
  for (const Stretch &stretch : stretches) {
    if (stretch.isLoneForward() && !found.isLastStage)
      addSentForward(stretch, stretch.time.start);
    if (found.isLastStage && !stretch.backward && stretch.followsReceive && stretch.lastOperator)
      add(Pass::Forward, stretch.time); // An evaluation's, which keeps two steps apart.
    if (!stretch.backward)
      continue;
    if (found.isLastStage)
      add(Pass::Forward, {stretch.time.start, stretch.backward->start});
    add(Pass::Backward, *stretch.backward);
    if (found.isFirstStage && stretch.endsInSend && stretch.lastOperator > stretch.backward->end)
      addSentForward(stretch, stretch.backward->end);
  }
  endForwardsBeforeWaits(trace, found.cells, sentForwards);
  return found;
}

} // namespace schedc
