// A double of ProcessGroupNCCL, on the fake device.
//
// - A lazy group has a communicator and a stream for each pair of ranks, and one for collectives.
//   Each is made at its first use, which blocks the host until the other side has come too. An
//   eager group has one for everything, from the start.
// - Work starts after the current stream's, and `wait` only makes the current stream wait for it.
// - Messages are unbuffered, have no tags, and are matched by order alone.
// - It keeps the tensors of recent work, as the real one's watchdog does.
// - Its own timeout counts from the issue of the work, and would end the process.
// - `abort` stops the kernels, blocks, and then throws.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <future>

namespace schedc::fake {

struct GroupOptions {
  bool isEager = false;
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

/// What the members of one group share.
class Fabric;
std::shared_ptr<Fabric> makeFabric(int size, const GroupOptions &options);

/// For the calling thread's GPU. An abort blocks until `abortsMayEnd`.
c10::intrusive_ptr<c10d::ProcessGroup>
makeProcessGroup(std::shared_ptr<Fabric> fabric, int self,
                 const c10::intrusive_ptr<c10d::Store> &store,
                 std::shared_future<void> abortsMayEnd);

} // namespace schedc::fake
