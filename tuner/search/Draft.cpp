#include "tuner/search/Draft.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {

Draft draftOf(const Schedule &schedule) {
  Draft draft(schedule.shape.ranks);
  for (int rank = 0; rank < schedule.shape.ranks; ++rank)
    for (const Step &step : schedule.row(rank))
      draft[rank].push_back(step.action);
  return draft;
}

Schedule scheduleOf(const Draft &draft, const Shape &shape) {
  Schedule schedule;
  schedule.shape = shape;
  for (const std::vector<Action> &row : draft) {
    for (const Action action : row)
      schedule.steps.push_back({action});
    schedule.endRow();
  }
  return schedule;
}

Draft serialDraft(const Shape &shape) {
  Draft draft(shape.ranks);
  std::vector<Action> forwards;
  for (int first = 0; first < shape.microbatches; first += shape.slices) {
    forwards.clear();
    for (int piece = 0; piece < shape.slices; ++piece)
      for (int stage = 0; stage < shape.stages(); ++stage)
        forwards.emplace_back(stage, Pass::Forward, first + piece);
    for (const Action forward : forwards)
      draft[shape.rankOf(forward)].push_back(forward);
    for (const Action forward : llvm::reverse(forwards))
      draft[shape.rankOf(forward)].push_back(forward.as(Pass::Backward));
  }
  return draft;
}

Draft withoutEvictions(Draft draft) {
  for (std::vector<Action> &row : draft)
    std::erase_if(row, [](Action action) { return isRecipeMiddle(action.pass); });
  return draft;
}

} // namespace schedc::search
