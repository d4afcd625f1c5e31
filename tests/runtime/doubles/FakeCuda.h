// A strict double of the CUDA calls that the back end makes.
//
// Streams are threads that pause at random. Tensors on the CPU count as pageable host memory, and
// only what `fake::allocate` gives counts as device memory. Besides letting races happen, the
// double finds them as they are issued, by keeping a vector clock for each stream.
#pragma once

#include <ATen/core/Tensor.h>

#include <cuda_runtime_api.h>

#include <functional>

namespace schedc::fake {

/// Gives the calling thread a GPU of its own for as long as it lives.
class Gpu {
public:
  /// With `hasOneQueue`, all streams share one hardware queue, and so run in the order of issue.
  Gpu(unsigned seed, bool hasOneQueue);
  ~Gpu();
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;

  cudaStream_t computeStream() const { return compute; }

private:
  cudaStream_t compute = nullptr;
};

/// Device memory, filled with NaNs.
at::Tensor allocate(int64_t bytes);
bool isDeviceMemory(const void *address);

/// The last that the calling thread made.
cudaStream_t newestStream();

/// Queues `kernel`, which uses the memory at `address`, on `stream`.
void launch(cudaStream_t stream, const void *address, std::function<void()> kernel);

/// A seeded number for the calling thread's GPU.
unsigned roll(unsigned sides);

void reportViolation(const std::string &what);
/// What has been done, since the last call, that real CUDA or NCCL would not forgive.
std::vector<std::string> takeViolations();

} // namespace schedc::fake
