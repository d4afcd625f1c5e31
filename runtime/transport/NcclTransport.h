// A transport on an NCCL communicator of our own, for trainers that have no process group.
#pragma once

#include "runtime/transport/Transport.h"

struct CUstream_st; // NOLINT(readability-identifier-naming): the name is CUDA's.

namespace schedc {

struct NcclOptions {
  c10::Device device;
  /// The calling thread's current stream on that device.
  std::function<CUstream_st *()> currentStream;
  /// The most thread blocks, and so SMs, that a kernel takes. With 0, NCCL chooses.
  int maxCtas = 0;
};

/// One member makes it, and all pass it to `makeNcclTransport`.
std::string makeNcclId();

/// Blocks until all members have called it.
std::unique_ptr<Transport> makeNcclTransport(const std::string &id, int self, int size,
                                             const NcclOptions &options, Alarm &alarm);

} // namespace schedc
