#pragma once

#include <cstdint>

namespace schedc {

/// Starts to load the memory a little after `current`. A pass that follows the dependencies reads
/// all ranks' rows in turn, and those are more sequences than the hardware's prefetcher can track.
inline void prefetchAfter(const void *current) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(current) + 128;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end, where no pointer may point.
  __builtin_prefetch(reinterpret_cast<const void *>(ahead));
}

} // namespace schedc
