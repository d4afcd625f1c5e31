#include "compiler/Shape.h"

#include "compiler/Limits.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

std::optional<Placement> placementNamed(llvm::StringRef name) {
  for (const auto &[index, each] : llvm::enumerate(placementNames))
    if (each == name)
      return static_cast<Placement>(index);
  return std::nullopt;
}

Shape Shape::placed(Placement placement, int ranks, int chunks, int microbatches) {
  Shape shape{ranks, microbatches, {}};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const bool goesBack = placement == Placement::V && chunk % 2 == 1;
    for (int position = 0; position < ranks; ++position)
      shape.rankOfStage.push_back(goesBack ? ranks - 1 - position : position);
  }
  return shape;
}

std::vector<std::vector<int>> Shape::stagesByRank() const {
  std::vector<std::vector<int>> result(ranks);
  for (int stage = 0; stage < stages(); ++stage)
    result[rankOfStage[stage]].push_back(stage);
  return result;
}

std::string Shape::str() const {
  return text("{0}, {1}, {2}", counted(ranks, "rank"), counted(stages(), "stage"),
              counted(microbatches, "microbatch"));
}

std::optional<Diagnostic> checkSize(int64_t ranks, int64_t stages, int64_t microbatches,
                                    const Location &where) {
  if (ranks > limits::ranks)
    return pastLimit(limits::ranks, "ranks", where);
  if (stages > limits::stages)
    return pastLimit(limits::stages, "stages", where);
  if (microbatches > limits::actions || stages * microbatches > limits::actions)
    return pastLimit(limits::actions, "actions", where)
        .note(text("{0} and {1} need a forward for each pair", counted(stages, "stage"),
                   counted(microbatches, "microbatch")));
  return std::nullopt;
}

} // namespace schedc
