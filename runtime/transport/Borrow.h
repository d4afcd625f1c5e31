// Hands memory to a transport without handing over its lifetime.
#pragma once

#include <ATen/ops/from_blob.h>

namespace schedc {

/// A flat tensor of `count` elements at `data`, with a storage of its own that holds on to `owner`.
///
/// NCCL's process group keeps a tensor until its watchdog has seen the work end, and has the
/// allocator hold the block back until then. Memory would follow how far the host is ahead of the
/// device. With a borrowed tensor neither touches the real one, whose uses our events order.
inline at::Tensor borrow(void *data, int64_t count, const at::TensorOptions &options,
                         const at::Tensor &owner = {}) {
  return at::for_blob(data, {count})
      .deleter([owner](void *) {})
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

} // namespace schedc
