// Ranks schedules on one model.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

struct Contender {
  std::string name;
  int chunks = 0;
  Figures figures;
  bool fits = true;
};

/// Simulates `source` on `model`, recut to its number of stages.
llvm::Expected<Contender> enter(std::string name, const Source &source, const Costs &model,
                                double memoryLimit);

/// Those that fit come first; then the faster; then the smaller.
void rankContenders(std::vector<Contender> &contenders);

} // namespace schedc
