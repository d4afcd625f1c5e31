// How much memory the tensors on a device take, for profiles.
#pragma once

#include <c10/core/Allocator.h>

#include <functional>

namespace schedc {

/// The CPU's allocator keeps no statistics. While one of these exists, another allocator counts
/// what each thread has taken and not given back. Several may exist at once, on any threads.
class CpuMemoryCounter {
public:
  CpuMemoryCounter();
  ~CpuMemoryCounter();
  CpuMemoryCounter(const CpuMemoryCounter &) = delete;
  CpuMemoryCounter &operator=(const CpuMemoryCounter &) = delete;
};

/// For `PipelineOptions::memoryInUse`. On the CPU it needs a CpuMemoryCounter.
std::function<int64_t()> memoryProbe(c10::Device device);

/// cuBLAS takes a workspace of up to 32 MiB at each thread's first product on a stream, and keeps
/// it. This makes that happen now, for the caller's thread and autograd's, so that the action that
/// would have been first is not charged with it.
void allocateWorkspaces(c10::Device device);

/// The most bytes that `body` has in use at once, beyond those in use when it starts. It resets
/// the device's peak statistics.
int64_t peakMemoryOf(c10::Device device, const std::function<void()> &body);

} // namespace schedc
