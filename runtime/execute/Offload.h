// O, D and L: moves an activation to the host and back.
#pragma once

#include "runtime/streams/Streams.h"

#include <map>

namespace schedc {

/// Pinned memory is slow to allocate, so it is kept from one copy to the next, and between steps.
/// All copies run in order on one stream, so a buffer may be taken as soon as it is given back.
class HostPool {
public:
  explicit HostPool(Streams &streams) : streams(streams) {}

  at::Tensor take(int64_t bytes);
  void giveBack(at::Tensor buffer) { spare.emplace(buffer.numel(), std::move(buffer)); }

private:
  Streams &streams;
  /// By size.
  std::multimap<int64_t, at::Tensor> spare;
};

/// Lives from O to the start of the backward. Each storage stays the same object throughout, so the
/// graph's tensors over it need not know. Only its memory goes and comes back.
class Offload {
public:
  /// O. `time` is null unless the copy is measured.
  Offload(std::vector<c10::Storage> activation, Streams &streams, HostPool &pool, CopyTime *time);
  /// The compute stream waits for the latest copy, whether the backward or a failure comes next.
  ~Offload();
  Offload(const Offload &) = delete;
  Offload &operator=(const Offload &) = delete;

  /// D.
  void drop();
  /// L.
  void load(CopyTime *time);
  /// Before the backward.
  void awaitCopy();

  int64_t bytes() const { return totalBytes; }

private:
  void startCopies(bool toHost, CopyTime *time);

  const std::vector<c10::Storage> activation;
  Streams &streams;
  HostPool &pool;
  int64_t totalBytes = 0;
  at::Tensor onHost;
  /// Empty once the compute stream has waited.
  std::function<void()> waitForCopies;
};

} // namespace schedc
