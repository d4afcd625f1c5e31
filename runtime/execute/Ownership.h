// Who else can see a tensor's memory.
#pragma once

#include "schedc/Batch.h"

namespace schedc {

/// False for a Python subclass, whose memory lies in tensors that it wraps and we cannot see.
bool hasOwnStorage(const at::Tensor &tensor);

/// `tensor`'s values, in its memory format and with no history, in memory that nothing else refers
/// to. It copies only if something does, so move the last reference in.
at::Tensor owned(at::Tensor tensor);

/// Autograd takes a weight's first gradient over without a copy, even if that is a view of memory
/// which another weight's has too. The next microbatch would then add to both at once. This gives
/// such gradients memory of their own, and drops from `weights` all that have had their first.
void separateFirstGradients(Tensors &weights);

/// Whether a write to one could change the other. It may say yes for interleaved tensors whose
/// strides have nothing in common.
bool mayOverlap(const at::Tensor &one, const at::Tensor &other);

} // namespace schedc
