// The first half of a split backward, which leaves the second behind.
#pragma once

#include "runtime/execute/Frontend.h"

namespace schedc {

struct Remainder {
  /// A run of the engine for the stage's graph, and one for each reentrant checkpoint's.
  std::vector<Roots> runs;
  bool readsSavedTensors = false;
  /// If I had to compute most of the weights' gradients itself: what made it.
  std::string obstacle;
  /// If no product was left for W: a custom function that ran in I, and may hide weights in a
  /// backward of its own.
  std::string suspect;
};

/// I. Afterwards `inputs` have had their gradients, and what W does not need is freed.
Remainder runInputHalf(int stage, Roots outputs, const autograd::edge_list &inputs,
                       Frontend &frontend);

} // namespace schedc
