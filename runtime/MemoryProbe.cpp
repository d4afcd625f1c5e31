#include "runtime/MemoryProbe.h"

#include "llvm/ADT/DenseMap.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/alloc_cpu.h>

#include <mutex>

namespace schedc {
namespace {

thread_local int64_t bytesHeld = 0;
thread_local int64_t mostBytesHeld = 0;

std::mutex countersMutex;
int counters = 0;
c10::Allocator *allocatorBeforeCounters = nullptr;

/// Its blocks are just like the default allocator's, with their sizes kept apart: oneDNN frees
/// its blocks through whichever allocator is current at that time.
class CountingAllocator final : public c10::Allocator {
public:
  static CountingAllocator &instance() {
    static auto *const allocator = new CountingAllocator; // Tensors may outlive every static.
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void *data = c10::alloc_cpu(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    bytesHeld += static_cast<int64_t>(bytes);
    mostBytesHeld = std::max(mostBytesHeld, bytesHeld);
    const std::scoped_lock lock(mutex);
    sizes[data] = static_cast<int64_t>(bytes);
    return {data, data, release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

private:
  static void release(void *data) {
    if (!data)
      return;
    bytesHeld -= instance().takeSizeOf(data);
    c10::profiledCPUMemoryReporter().Delete(data);
    c10::free_cpu(data);
  }

  int64_t takeSizeOf(void *data) {
    const std::scoped_lock lock(mutex);
    const int64_t size = sizes.lookup(data);
    sizes.erase(data);
    return size;
  }

  std::mutex mutex;
  llvm::DenseMap<void *, int64_t> sizes;
};

c10::CachingAllocator::Stat allocatedOn(c10::Device device) {
  return c10::getDeviceAllocator(device.type())->getDeviceStats(device.index()).allocated_bytes[0];
}

} // namespace

// An allocator that the trainer has installed with a higher priority stays, and nothing is counted.
CpuMemoryCounter::CpuMemoryCounter() {
  const std::scoped_lock lock(countersMutex);
  if (counters++ > 0)
    return;
  allocatorBeforeCounters = c10::GetCPUAllocator();
  c10::SetCPUAllocator(&CountingAllocator::instance());
}

CpuMemoryCounter::~CpuMemoryCounter() {
  const std::scoped_lock lock(countersMutex);
  if (--counters == 0)
    c10::SetCPUAllocator(allocatorBeforeCounters);
}

std::function<int64_t()> memoryProbe(c10::Device device) {
  if (device.is_cpu())
    return [] { return bytesHeld; };
  return [device] { return allocatedOn(device).current; };
}

void allocateWorkspaces(c10::Device device) {
  if (device.is_cpu())
    return;
  const auto multiply = [device] {
    const at::Tensor matrix = at::ones({16, 16}, device);
    // A product with a bias goes to cuBLASLt, which may have a workspace of its own.
    matrix[0].addmm(matrix.mm(matrix), matrix);
  };
  multiply();
  const c10::AutoGradMode gradients(true);
  const at::Tensor result = at::ones({}, device).requires_grad_().clone();
  result.register_hook([multiply](const at::Tensor &) { multiply(); });
  result.backward();
}

int64_t peakMemoryOf(c10::Device device, const std::function<void()> &body) {
  const int64_t before = memoryProbe(device)();
  if (device.is_cpu()) {
    const CpuMemoryCounter counter;
    mostBytesHeld = before;
    body();
    return mostBytesHeld - before;
  }
  c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
  body();
  return allocatedOn(device).peak - before;
}

} // namespace schedc
