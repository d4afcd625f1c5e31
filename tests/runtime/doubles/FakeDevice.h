// A strict double of a GPU, which LibTorch knows as its PrivateUse1 device.
//
// Streams are threads that pause at random. Besides letting races happen, the double finds them as
// they are issued, by keeping a vector clock for each stream and the uses of each block of memory.
//
// An operator runs on the CPU before its call returns, once its stream is idle. The clocks take no
// account of that wait, since on a real GPU it would not happen.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace schedc::fake {

inline constexpr c10::DeviceType deviceType = c10::DeviceType::PrivateUse1;
inline constexpr int deviceCount = 8;

/// Gives the calling thread a fresh GPU, as its current device, for as long as it lives.
class Gpu {
public:
  /// With `hasOneQueue`, all streams share one hardware queue, and so run in the order of issue.
  Gpu(int index, bool hasOneQueue);
  ~Gpu();
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;

  const c10::Device device;
};

/// The calling thread's, on its current device.
c10::Stream currentStream();

struct Bytes {
  const void *begin;
  size_t count;
};

/// Queues `kernel`, which uses `memory`, on `stream`.
void launch(c10::Stream stream, const std::vector<Bytes> &memory, std::function<void()> kernel);

/// A tensor on the CPU over the same memory, for a kernel to work on.
at::Tensor hostAliasOf(const at::Tensor &tensor);

/// Calls `body`, which uses `memory`, as the next work of the current stream.
void runOperator(const std::vector<Bytes> &memory, const std::function<void()> &body);
/// The host has waited for the current stream, and so knows that its work has ended.
void noteSynchronization();
/// How often the host has waited for the current device, by blocking or by polling.
int hostWaits();

/// Of the current device, since it was made. Its host's pinned memory counts apart.
struct MemoryUse {
  int64_t onDevice = 0;
  int64_t mostOnDevice = 0;
  int64_t pinnedBytes = 0;
  int pinnedAllocations = 0;
};
MemoryUse memoryUse();

inline constexpr int64_t workspaceBytes = int64_t{1} << 20;
/// As in cuBLAS, each thread's first product takes a workspace, which is never given back.
void noteProduct();

/// A seeded number for the current device.
unsigned roll(unsigned sides);

void reportViolation(const std::string &what);
/// What has been done, since the last call, that a real GPU or NCCL would not forgive.
std::vector<std::string> takeViolations();

c10::Allocator *allocator();

} // namespace schedc::fake
