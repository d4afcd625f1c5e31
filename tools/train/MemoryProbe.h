#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace schedc {

/// The CPU's allocator keeps no statistics, so this installs one that counts what each thread has
/// taken and not given back. Call it before any thread makes a tensor.
void countCpuMemory();

/// For `PipelineOptions::memoryInUse`.
std::function<int64_t()> memoryProbe(c10::Device device);

} // namespace schedc
