#include "dsl/NextMicrobatch.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <map>
#include <set>

namespace schedc::dsl {

NextMicrobatch::NextMicrobatch(const Shape &shape)
    : shape(shape), written(shape, 0), chunks(shape.stages()) {}

void NextMicrobatch::beginRank(int rank, llvm::ArrayRef<int> stages) {
  rankInputs = {};
  for (const int stage : stages) {
    const std::vector<Copy> copies = shape.copiesOf(stage);
    chunks[stage] = {*std::ranges::find(copies, rank, &Copy::rank)};
  }
}

void NextMicrobatch::record(Action action) {
  Chunk &chunk = chunks[action.stage];
  if (action.pass == Pass::Forward)
    chunk.latestForward = action.microbatch;
  if (std::exchange(written[action], 1) != 0)
    return;
  if (action.pass == Pass::Input) {
    chunk.inputs.actions.push_back(action);
    rankInputs.actions.push_back(action);
  } else if (action.pass == Pass::Offload) {
    chunk.offloads.actions.push_back(action);
  }
}

std::optional<Action> NextMicrobatch::of(int stage, Pass pass) {
  Chunk &chunk = chunks[stage];
  std::optional<Action> action;
  if (pass == Pass::Weight)
    action = oldestWithout(chunk.inputs, pass);
  else if (pass == Pass::Drop)
    action = oldestWithout(chunk.offloads, pass);
  else if (pass == Pass::Offload && chunk.latestForward)
    action = Action{stage, pass, *chunk.latestForward};
  return action ? action : nextInTurn(stage, pass);
}

std::optional<Action> NextMicrobatch::oldestWithout(Queue &queue, Pass pass) const {
  for (; queue.oldest < queue.actions.size(); ++queue.oldest)
    if (const Action action = queue.actions[queue.oldest].as(pass); !isWritten(action))
      return action;
  return std::nullopt;
}

/// Microbatches take their turns in rising order, but a sequence's backwards from its last piece.
std::optional<Action> NextMicrobatch::nextInTurn(int stage, Pass pass) {
  const auto [rank, begin, end] = chunks[stage].takes;
  const bool isReversed = shape.slices > 1 && verbOf(pass).flow == Flow::Backward;
  for (int &done = chunks[stage].done[roleOf(pass)]; begin + done < end; ++done) {
    Action action{stage, pass, begin + done};
    if (isReversed)
      action.microbatch += shape.slices - 1 - 2 * (action.microbatch % shape.slices);
    if (!isWritten(action))
      return action;
  }
  return std::nullopt;
}

const Step *NextMicrobatch::resolveLookAheads(llvm::MutableArrayRef<Step> row,
                                              llvm::ArrayRef<int> order) {
  llvm::DenseMap<std::pair<int, int>, int> backwardAt;
  for (const auto &[step, position] : llvm::zip_equal(row, order))
    if (step.action.verb().flow == Flow::Backward)
      backwardAt.try_emplace({int{step.action.stage}, step.action.microbatch}, position);
  // Where its backward runs, and its microbatch. One with no backward comes last.
  using Candidate = std::pair<int, int>;
  const auto candidateOf = [&](Action action) {
    const auto found = backwardAt.find({int{action.stage}, action.microbatch});
    return Candidate(found == backwardAt.end() ? INT32_MAX : found->second, action.microbatch);
  };

  // By stage, those that an R or an L may take.
  std::map<int, std::set<Candidate>> recomputable;
  std::map<int, std::set<Candidate>> loadable;
  for (Step &step : row) {
    Action &action = step.action;
    const int stage = action.stage;
    if (action.microbatch == none) {
      const std::set<Candidate> &candidates =
          action.pass == Pass::Load ? loadable[stage] : recomputable[stage];
      const std::optional<Action> chosen =
          candidates.empty() ? nextInTurn(stage, action.pass)
                             : Action{stage, action.pass, candidates.begin()->second};
      if (!chosen)
        return &step;
      record(action = *chosen);
    }
    if (action.pass == Pass::Forward)
      recomputable[stage].insert(candidateOf(action));
    else
      recomputable[stage].erase(candidateOf(action));
    if (action.pass == Pass::Offload)
      loadable[stage].insert(candidateOf(action));
    else if (action.pass == Pass::Load)
      loadable[stage].erase(candidateOf(action));
  }
  return nullptr;
}

} // namespace schedc::dsl
