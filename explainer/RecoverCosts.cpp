#include "explainer/RecoverCosts.h"

#include <cmath>

namespace schedc {
namespace {

/// To a tenth of a microsecond, which keeps the costs file readable.
double rounded(double seconds) { return std::round(seconds * 1e7) / 1e7; }

/// The usual time of each kind of cell, with the delays within it.
std::map<CellKind, double> usualLengthsOf(const TimedStep &step) {
  std::map<CellKind, double> lengths =
      medianByKind(step, [](const TimedCell &cell) { return cell.within.total(); });
  for (auto &[kind, length] : lengths)
    length += step.usual.at(kind);
  return lengths;
}

StageCosts costsOf(int stage, const std::map<CellKind, double> &lengths, double halfOfOverlapped) {
  const auto timeOf = [&](Pass pass) -> std::optional<double> {
    const auto found =
        lengths.find(kindOf({.actions = {{stage, pass, 0}}, .gives = {}, .time = {}}));
    return found == lengths.end() ? std::nullopt : std::optional(rounded(found->second));
  };
  // What never ran by itself follows from the rest, as in a costs file that leaves it out.
  const std::optional<double> input = timeOf(Pass::Input);
  const double weight = timeOf(Pass::Weight).value_or(0);
  const double backward =
      timeOf(Pass::Backward).value_or(rounded(input.value_or(halfOfOverlapped) + weight));
  return {.forward = timeOf(Pass::Forward).value_or(rounded(halfOfOverlapped)),
          .backwardInput = input.value_or(backward / 2),
          .backwardWeight = timeOf(Pass::Weight).value_or(backward / 2),
          .backward = backward,
          .recompute = timeOf(Pass::Recompute)};
}

/// Only a rank that was waiting shows how long a tensor travels.
double latencyOf(const TimedStep &step) {
  const ActionTable<double> endOf = endsOf(step);
  std::vector<double> delays;
  for (const std::vector<TimedCell> &row : step.rows) {
    double free = 0;
    for (const TimedCell &cell : row) {
      if (inputsMadeAt(step.shape, cell, endOf) > free)
        delays.push_back(cell.before.transfers);
      free = cell.time.end;
    }
  }
  return delays.empty() ? 0 : rounded(medianOf(std::move(delays)));
}

} // namespace

Costs recoverCosts(const TimedStep &step) {
  const std::map<CellKind, double> lengths = usualLengthsOf(step);
  std::vector<const TimedCell *> overlapped;
  std::vector<double> halves(step.shape.stages());
  for (const std::vector<TimedCell> &row : step.rows) {
    for (const TimedCell &cell : row) {
      if (cell.actions.size() == 1)
        continue;
      overlapped.push_back(&cell);
      for (const Action action : cell.actions)
        halves[action.stage] = lengths.at(kindOf(cell)) / 2;
    }
  }

  Costs costs(step.shape.stages());
  for (int stage = 0; stage < step.shape.stages(); ++stage)
    costs.stages[stage] = costsOf(stage, lengths, halves[stage]);
  costs.timeUnit = units::seconds;
  costs.latency = latencyOf(step);
  std::vector<double> overlaps;
  for (const TimedCell *cell : overlapped)
    if (const double apart =
            costs.timeOf(cell->actions.front()) + costs.timeOf(cell->actions.back());
        apart > 0)
      overlaps.push_back(cell->time.length() / apart);
  if (!overlaps.empty())
    costs.overlap = rounded(medianOf(std::move(overlaps)));
  return costs;
}

} // namespace schedc
