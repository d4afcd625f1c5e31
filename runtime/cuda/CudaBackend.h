// CUDA streams and native NCCL.
//
// This part calls only the CUDA runtime and NCCL, so the tests can link it against doubles of
// both. What it needs from LibTorch's CUDA side comes in through CudaHost.
#pragma once

#include "runtime/mesh/Streams.h"

#include <cuda_runtime_api.h>

namespace schedc {

struct CudaHost {
  /// Where tensors live, and the same device's number for CUDA.
  c10::Device device;
  int ordinal;
  /// The stream on which the trainer's operators run at this moment.
  std::function<cudaStream_t()> computeStream;
  /// Allocates bytes for use on that stream.
  std::function<at::Tensor(int64_t)> allocate;
  /// Calls `job` with LibTorch's current stream set to `stream`, as process groups expect.
  std::function<void(cudaStream_t stream, const std::function<void()> &job)> callOn;
};

Backend cudaBackend(const CudaHost &host);

using StreamHandle = std::shared_ptr<CUstream_st>;

/// Blocks until all members have called it.
std::unique_ptr<Transport> makeNcclTransport(const CudaHost &host, StreamHandle communication,
                                             Mailbox &mailbox);

inline void checkCuda(cudaError_t status, const char *call) {
  if (status != cudaSuccess)
    throwRuntime("{0} failed: {1}", call, cudaGetErrorString(status));
}

} // namespace schedc
