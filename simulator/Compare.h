// Ranks schedules on one model.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

struct ComparedSchedule {
  std::string name;
  int chunks = 0;
  Figures figures;
  bool fits = true;
};

/// The costs of `model`, whose microbatches are whole, for the stages and the pieces of `shape`.
inline Costs recutFor(const Costs &model, const Shape &shape) {
  return model.recut(shape.stages()).sliced(shape.slices);
}

/// Simulates `source` on `model`, recut to its stages and its slices.
llvm::Expected<ComparedSchedule> compareOn(std::string name, const Source &source,
                                           const Costs &model, double memoryLimit);

/// Those that fit come first; then the faster; then the smaller.
void sortBestFirst(std::vector<ComparedSchedule> &compared);

} // namespace schedc
