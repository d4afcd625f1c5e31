// Joins the CUDA back end to LibTorch's streams and allocator.
#pragma once

#include "runtime/mesh/Streams.h"

namespace schedc {

/// Makes `device` the calling thread's current one.
Backend torchCudaBackend(c10::Device device);

} // namespace schedc
