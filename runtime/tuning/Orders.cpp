#include "runtime/tuning/Orders.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

Source oneAtATime(const Shape &shape, llvm::StringRef backward, llvm::StringRef afterForward) {
  // All rows follow one order of the whole step's actions, so none can wait in a circle.
  std::vector<std::vector<Step>> rows(shape.ranks);
  const auto add = [&](int stage, llvm::StringRef letters, int microbatch) {
    for (const char letter : letters) {
      const Action action(stage, knownPass(letter), microbatch);
      rows[shape.rankOf(action)].push_back({action});
    }
  };
  for (int first = 0; first < shape.microbatches; first += shape.slices) {
    for (int stage = 0; stage < shape.stages(); ++stage) {
      for (int microbatch = first; microbatch < first + shape.slices; ++microbatch) {
        add(stage, "F", microbatch);
        add(stage, afterForward, microbatch);
      }
    }
    for (int stage = shape.stages() - 1; stage >= 0; --stage)
      for (int microbatch = first + shape.slices - 1; microbatch >= first; --microbatch)
        add(stage, backward, microbatch);
  }
  Schedule schedule;
  schedule.shape = shape;
  for (const std::vector<Step> &row : rows) {
    llvm::append_range(schedule.steps, row);
    schedule.endRow();
  }
  return Source(llvm::cantFail(verifySchedule(std::move(schedule))));
}

Source withWholeBackwards(const Schedule &schedule, const std::vector<bool> &isWhole) {
  Schedule result;
  result.shape = schedule.shape;
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    for (const Step &step : schedule.row(rank)) {
      const Action action = step.action;
      if (isWhole[action.stage] && action.pass == Pass::Input)
        result.steps.push_back({action.as(Pass::Backward)});
      else if (!isWhole[action.stage] || action.pass != Pass::Weight)
        result.steps.push_back({action});
    }
    result.endRow();
  }
  return Source(llvm::cantFail(verifySchedule(std::move(result))));
}

} // namespace schedc
