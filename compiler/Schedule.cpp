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

std::string featuresOfVersion2(const Schedule &schedule) {
  const auto uses = [&](Pass pass) {
    return llvm::any_of(schedule.steps, [&](const Step &step) { return step.action.pass == pass; });
  };
  const std::array<std::pair<bool, const char *>, 5> features = {{
      {!schedule.shape.graph.empty(), "edges that are no chain"},
      {!schedule.shape.copies.empty(), "copies of a stage"},
      {schedule.shape.slices > 1, "slices"},
      {uses(Pass::Recompute), "recomputation (R)"},
      {uses(Pass::Offload), "offloading (O, D and L)"},
  }};
  std::string list;
  for (const auto &[isUsed, name] : features)
    if (isUsed)
      list += text("{0}{1}", list.empty() ? "" : ", ", name);
  return list;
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
