#include "tuner/Problem.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

std::vector<double> TuningProblem::roomByRank() const {
  std::vector<double> room(shape.ranks, memoryLimit);
  for (auto &&[left, stages] : llvm::zip(room, shape.stagesByRank()))
    for (const int stage : stages)
      left -= costs.stages[stage].staticMemory;
  return room;
}

} // namespace schedc
