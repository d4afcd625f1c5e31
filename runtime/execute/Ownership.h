// Who else can see a tensor's memory.
#pragma once

#include "schedc/Batch.h"

namespace schedc {

/// `tensor`'s values, in its memory format and with no history, in memory that nothing else refers
/// to. It copies only if something does, so move the last reference in.
at::Tensor owned(at::Tensor tensor);

/// Whether a write to one could change the other. It may say yes for interleaved tensors whose
/// strides have nothing in common.
bool mayOverlap(const at::Tensor &one, const at::Tensor &other);

} // namespace schedc
