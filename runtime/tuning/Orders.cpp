#include "runtime/tuning/Orders.h"

#include "tuner/search/Draft.h"

namespace schedc {
namespace {

Source respelt(const search::Draft &draft, const Shape &shape, Spelling spell) {
  search::Draft result;
  for (const std::vector<Action> &row : draft) {
    result.emplace_back();
    for (const Action action : row)
      for (const char letter : spell(action))
        result.back().push_back(action.as(knownPass(letter)));
  }
  return Source(llvm::cantFail(verifySchedule(search::scheduleOf(result, shape))));
}

} // namespace

Source oneAtATime(const Shape &shape, Spelling spell) {
  return respelt(search::serialDraft(shape), shape, spell);
}

Source withWholeStages(const Schedule &schedule, const std::vector<bool> &isWhole) {
  return respelt(search::draftOf(schedule), schedule.shape, [&](Action action) -> std::string {
    if (isWhole[action.stage] && action.pass == Pass::Input)
      return "B";
    if (isWhole[action.stage] && action.pass == Pass::Weight)
      return "";
    return {letterOf(action.pass)};
  });
}

} // namespace schedc
