#include "tools/train/MemoryProbe.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>

namespace schedc {
namespace {

thread_local int64_t bytesHeld = 0;

/// Each block's size stands in front of it, where the deleter can find it.
class CountingAllocator final : public c10::Allocator {
public:
  c10::DataPtr allocate(size_t bytes) override {
    auto *header = static_cast<int64_t *>(c10::alloc_cpu(bytes + c10::gAlignment));
    bytesHeld += *header = static_cast<int64_t>(bytes);
    void *data = header + headerWords;
    return {data, data, release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

private:
  static constexpr size_t headerWords = c10::gAlignment / sizeof(int64_t);

  static void release(void *data) {
    if (!data)
      return;
    int64_t *header = static_cast<int64_t *>(data) - headerWords;
    bytesHeld -= *header;
    c10::free_cpu(header);
  }
};

} // namespace

void countCpuMemory() {
  static auto *const allocator = new CountingAllocator; // Tensors may outlive every static.
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

std::function<int64_t()> memoryProbe(c10::Device device) {
  if (device.is_cpu())
    return [] { return bytesHeld; };
  return [device] {
    return c10::getDeviceAllocator(device.type())
        ->getDeviceStats(device.index())
        .allocated_bytes[0]
        .current;
  };
}

} // namespace schedc
