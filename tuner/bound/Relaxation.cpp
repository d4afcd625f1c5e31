#include "tuner/bound/Relaxation.h"

#include "tuner/bound/Eased.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::bound {
namespace {

/// A span leaves out the time before the rank starts. That is known if the first microbatch cannot
/// be held up: no transfer queues, and no rank that it passes has had other work yet.
std::vector<double> closingOf(const TuningProblem &problem) {
  const Shape &shape = problem.shape;
  std::vector<double> closing(shape.ranks);
  if (problem.objective == Objective::Makespan)
    return closing;
  std::ranges::fill(closing, -Costs::unlimited);
  double start = 0;
  for (Action forward; forward.stage < shape.stages(); ++forward.stage) {
    const int rank = shape.rankOf(forward);
    if (closing[rank] != -Costs::unlimited)
      break;
    closing[rank] = -start;
    if (problem.costs.transfersTakeTime())
      break;
    start += problem.costs.timeOf(forward) + chain::delayAfter(problem, forward);
  }
  return closing;
}

} // namespace

Relaxation::Relaxation(const TuningProblem &real)
    : problem(eased(real)), stagesByRank(real.shape.stagesByRank()), room(real.roomByRank()),
      closing(closingOf(real)), heads(real.shape, 0), tails(real.shape, -Costs::unlimited) {
  for (const auto &[stages, free] : llvm::zip(stagesByRank, room))
    turnovers.emplace_back(problem, stages, free);
  countWhatFits();
  findHeadsAndTails();
}

int Relaxation::chunkOf(Action action) const {
  const std::vector<int> &stages = stagesByRank[problem.shape.rankOf(action)];
  return static_cast<int>(llvm::lower_bound(stages, int{action.stage}) - stages.begin());
}

/// By how much so many microbatches, in the stage of `action` and the rank's earlier ones, exceed
/// the rank's slots. It counts no further than a second fill.
int64_t Relaxation::beyondSlots(Action action, int microbatches) const {
  const int64_t slots = turnovers[problem.shape.rankOf(action)].slots;
  return std::min(int64_t{chunkOf(action) + 1} * microbatches - slots, slots);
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
  chain::forEachNeed(problem.shape, action, [&](Action need) {
    visit(need.pass == Pass::Backward ? need.as(Pass::Input) : need,
          need.stage == action.stage ? 0 : chain::delayAfter(problem, need));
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

/// Take `action`'s rank, and its passes in the chain from `action` to a nearby `other` one, in the
/// `direction` of the chain or against it. Calls `visit` with each `other`, and the time of those
/// passes for one microbatch. They cannot overlap, whatever their microbatches.
template <typename Visit>
void Relaxation::forEachStretch(Action action, int direction, Visit visit) const {
  constexpr int longest = 4; // The whole chain of two chunks. More would cost much, for little.
  if (action.pass == Pass::Weight)
    return;
  const std::vector<int> &stages = stagesByRank[problem.shape.rankOf(action)];
  const auto chunks = static_cast<int>(stages.size());
  const int chunk = chunkOf(action);
  int place = action.pass == Pass::Forward ? chunk : 2 * chunks - 1 - chunk;
  double time = 0;
  for (int count = 0; count < longest && place >= 0 && place < 2 * chunks; ++count) {
    const Action other = place < chunks ? Action(stages[place], Pass::Forward, 0)
                                        : Action(stages[2 * chunks - 1 - place], Pass::Input, 0);
    visit(other, time += timeOf(other));
    place += direction;
  }
}

void Relaxation::findHead(Action action) {
  double &head = heads[action];
  forEachPredecessor(action, [&](Action earlier, double gap) {
    head = std::max(head, heads[earlier] + timeOf(earlier) + gap);
  });
  if (action.microbatch > 0)
    forEachStretch(action, -1, [&](Action first, double time) {
      head = std::max(head, heads[first] + (action.microbatch + 1) * time - timeOf(action));
    });
  const int rank = problem.shape.rankOf(action);
  if (action.pass == Pass::Forward)
    if (const int64_t beyond = beyondSlots(action, action.microbatch + 1); beyond > 0)
      head = std::max(head, heads[{stagesByRank[rank].back(), Pass::Input, 0}] +
                                turnovers[rank].untilForward(beyond));
}

/// Completes the tail of `action`, and hands it on to its predecessors.
void Relaxation::findTail(Action action) {
  double &tail = tails[action];
  const int rank = problem.shape.rankOf(action);
  tail = std::max(tail, closing[rank]);
  const int left = problem.shape.microbatches - action.microbatch;
  if (action.pass == Pass::Input)
    if (const int64_t beyond = beyondSlots(action, left); beyond > 0)
      tail = std::max(
          tail,
          turnovers[rank].afterInput(beyond) +
              tails[{stagesByRank[rank].back(), Pass::Forward, problem.shape.microbatches - 1}]);
  if (left > 1)
    forEachStretch(action, 1, [&](Action last, double time) {
      last.microbatch = problem.shape.microbatches - 1;
      tail = std::max(tail, left * time - timeOf(action) + tails[last]);
    });
  forEachPredecessor(action, [&](Action earlier, double gap) {
    tails[earlier] = std::max(tails[earlier], gap + timeOf(action) + tail);
  });
}

void Relaxation::findHeadsAndTails() {
  const Shape &shape = problem.shape;
  std::vector<Action> trip;
  trip.reserve(chain::roleCount * shape.stages());
  for (int stage = 0; stage < shape.stages(); ++stage)
    trip.emplace_back(stage, Pass::Forward, 0);
  for (int stage = shape.stages() - 1; stage >= 0; --stage)
    for (const Pass pass : {Pass::Input, Pass::Weight})
      trip.emplace_back(stage, pass, 0);

  for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch)
    for (const Action action : trip)
      findHead({action.stage, action.pass, microbatch});
  for (int microbatch = shape.microbatches - 1; microbatch >= 0; --microbatch)
    for (const Action action : llvm::reverse(trip))
      findTail({action.stage, action.pass, microbatch});
}

} // namespace schedc::bound
