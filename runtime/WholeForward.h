#pragma once

#include "schedc/Stage.h"

namespace schedc {

/// Runs a stage on whole sequences. For one that only takes slices, those are pieces with nothing
/// before them.
inline Tensors forwardWhole(const Stage &stage, const Tensors &inputs) {
  Carried nothing;
  return stage.forward ? stage.forward(inputs) : stage.forwardSlice(inputs, nothing);
}

} // namespace schedc
