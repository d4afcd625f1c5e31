#include "tuner/search/Draft.h"

#include <array>

namespace schedc::search {

Draft draftOf(const Schedule &schedule) {
  Draft draft(schedule.shape.ranks);
  for (int rank = 0; rank < schedule.shape.ranks; ++rank)
    for (const Step &step : schedule.row(rank))
      draft[rank].push_back(kindOf(step.action.stage, step.action.pass));
  return draft;
}

Schedule scheduleOf(const Draft &draft, const Shape &shape) {
  Schedule schedule;
  schedule.shape = shape;
  schedule.steps.reserve(size_t{chain::roleCount} * shape.stages() * shape.microbatches);
  std::vector<std::array<int, chain::roleCount>> counts(shape.stages());
  std::vector<std::vector<int>> split(shape.stages());
  for (const std::vector<Kind> &row : draft) {
    for (const Kind kind : row) {
      const int stage = stageIn(kind);
      const Pass pass = passIn(kind);
      const int count = counts[stage][roleOf(pass)]++;
      if (pass == Pass::Input)
        split[stage].push_back(count);
      schedule.steps.push_back({{stage, pass, pass == Pass::Weight ? split[stage][count] : count}});
    }
    schedule.endRow();
  }
  return schedule;
}

} // namespace schedc::search
