#include "tuner/bound/Relaxation.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::bound {
namespace {

/// An I and a W in a row then serve as well as a B, and an F and those as well as a shared cell.
TuningProblem eased(TuningProblem problem) {
  const double overlap = std::min(problem.costs.overlap, 1.0);
  for (StageCosts &stage : problem.costs.stages) {
    const double whole =
        std::min(overlap * stage.backward, overlap * stage.backwardInput + stage.backwardWeight);
    stage.forward *= overlap;
    stage.backwardInput = overlap * std::min(stage.backwardInput, stage.backward);
    stage.backwardWeight = whole - stage.backwardInput;
    stage.backward = whole;
    stage.retained = std::min(stage.retained, stage.activation);
  }
  return problem;
}

/// A span leaves out the time before the rank starts. That is known if the first microbatch cannot
/// be held up: no transfer queues, and no rank that it passes has had other work yet.
std::vector<double> closingOf(const TuningProblem &problem) {
  const Shape &shape = problem.shape;
  std::vector<double> closing(shape.ranks);
  if (problem.objective == Objective::Makespan)
    return closing;
  const std::vector<double> starts = problem.firstStarts();
  std::ranges::fill(closing, -Costs::unlimited);
  for (const int rank : shape.rankOfStage) {
    if (closing[rank] != -Costs::unlimited)
      break;
    closing[rank] = -starts[rank];
    if (problem.costs.transfersTakeTime())
      break;
  }
  return closing;
}

} // namespace

Relaxation::Relaxation(const TuningProblem &real)
    : problem(eased(real)), room(real.roomByRank()), closing(closingOf(real)), heads(real.shape, 0),
      tails(real.shape, -Costs::unlimited) {
  countWhatFits();
  findHeadsAndTails();
}

int64_t Relaxation::countWithin(double room, double size, int64_t most) const {
  const double generous = room + problem.memoryLimit * 1e-11; // More than `fitsWithin` forgives.
  if (generous >= size * static_cast<double>(most))
    return most;
  return generous > 0 ? static_cast<int64_t>(generous / size) : 0;
}

/// A microbatch that is in flight in a stage is so in the rank's earlier stages too.
void Relaxation::countWhatFits() {
  const int microbatches = problem.shape.microbatches;
  std::vector<double> heldBelow(problem.shape.ranks);
  for (const auto &[rank, stage] : llvm::zip(problem.shape.rankOfStage, problem.costs.stages)) {
    const double held = heldBelow[rank] += stage.activation;
    mostInFlight.push_back(1 + countWithin(room[rank] - held, held, microbatches));
    mostUnfinished.push_back(1 + countWithin(room[rank] - held, stage.retained, microbatches));
  }
}

/// Calls `visit` with each action that must end before `action` starts, and how long before.
template <typename Visit> void Relaxation::forEachPredecessor(Action action, Visit visit) const {
  forEachNeed(action, problem.shape.stages(), [&](Action need) {
    visit(need.pass == Pass::Backward ? need.as(Pass::Input) : need,
          need.stage == action.stage ? 0 : problem.delayAfter(need));
  });
  const auto visitOlder = [&](Pass pass, int distance) {
    if (action.microbatch >= distance)
      visit(Action(action.stage, pass, action.microbatch - distance), 0);
  };
  visitOlder(action.pass, 1);
  if (action.pass == Pass::Forward) {
    visitOlder(Pass::Input, mostInFlight[action.stage]);
    visitOlder(Pass::Weight, mostUnfinished[action.stage]);
  }
}

void Relaxation::findHeadsAndTails() {
  const Shape &shape = problem.shape;
  std::vector<Action> trip;
  trip.reserve(roleCount * shape.stages());
  for (int stage = 0; stage < shape.stages(); ++stage)
    trip.emplace_back(stage, Pass::Forward, 0);
  for (int stage = shape.stages() - 1; stage >= 0; --stage)
    for (const Pass pass : {Pass::Input, Pass::Weight})
      trip.emplace_back(stage, pass, 0);

  for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
    for (Action action : trip) {
      action.microbatch = microbatch;
      forEachPredecessor(action, [&](Action earlier, double gap) {
        heads[action] = std::max(heads[action], heads[earlier] + timeOf(earlier) + gap);
      });
    }
  }
  for (int microbatch = shape.microbatches - 1; microbatch >= 0; --microbatch) {
    for (Action action : llvm::reverse(trip)) {
      action.microbatch = microbatch;
      tails[action] = std::max(tails[action], closing[shape.rankOf(action)]);
      forEachPredecessor(action, [&](Action earlier, double gap) {
        tails[earlier] = std::max(tails[earlier], gap + timeOf(action) + tails[action]);
      });
    }
  }
}

} // namespace schedc::bound
