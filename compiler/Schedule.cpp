#include "compiler/Schedule.h"

#include "compiler/Limits.h"
#include "compiler/formats/Table.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

std::string nameOf(Cell cell) {
  return cell.front().action.str() + (cell.size() == 1 ? "" : "|" + cell.back().action.str());
}

uint16_t Provenance::internPhase(llvm::StringRef name, const Location &where) {
  const auto index = llvm::find(phases, name) - phases.begin();
  if (index > limits::phases)
    abandon(pastLimit(limits::phases, "phase names", where));
  if (index == std::ssize(phases))
    phases.push_back(name.str());
  return static_cast<uint16_t>(index);
}

std::string Provenance::describe(const Step &step, llvm::StringRef name) const {
  if (!file)
    return name.str();
  const Location where = locate(step);
  if (isTable)
    return text("{0} (line {1}, cell {2})", name, where.line(), cellNumberAt(where));
  if (step.phase == 0)
    return text("{0} (line {1})", name, where.line());
  return text("{0} (line {1}, phase {2})", name, where.line(), printable(phases[step.phase]));
}

Schedule forwardsOf(const Schedule &schedule) {
  Schedule forwards;
  forwards.shape = schedule.shape;
  forwards.provenance = schedule.provenance;
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    for (Step step : schedule.row(rank)) {
      step.joinsNext = false;
      if (step.action.pass == Pass::Forward)
        forwards.steps.push_back(step);
    }
    forwards.endRow();
  }
  return forwards;
}

} // namespace schedc
