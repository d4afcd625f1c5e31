// Moves bytes among the members of one group of ranks.
#pragma once

#include "runtime/streams/Streams.h"

namespace schedc {

/// Tensors are contiguous, and both ends agree on their size. Messages carry no tags, and nothing
/// may rely on buffering. Failures are exceptions.
class Transport {
public:
  virtual ~Transport() = default;

  // Jobs of the communication stream call these, and each is complete in that stream's order.

  /// Sets up both directions to `peer`, which makes the matching call.
  virtual void connect(int /*peer*/) {}
  virtual void send(const at::Tensor &bytes, int peer) = 0;
  virtual void receive(const at::Tensor &bytes, int peer) = 0;

  // The host calls these when the tensors are ready on the compute stream, and appends the job that
  // they return at once. A trainer may use the same process group, and so its collectives and ours
  // keep the host's order on every member.

  /// Sums in place.
  [[nodiscard]] virtual Job allReduce(const at::Tensor &values) = 0;
  /// `whole` becomes the members' `part`s, in their order.
  [[nodiscard]] virtual Job allGather(const at::Tensor &whole, const at::Tensor &part) = 0;
  /// `part` becomes this member's share of the sum of the `whole`s.
  [[nodiscard]] virtual Job reduceScatter(const at::Tensor &part, const at::Tensor &whole) = 0;

  /// After how long it gives up by itself. The trainer may change that between steps.
  virtual Seconds timeout() const { return Seconds::max(); }
  /// Throws if something has failed in the background. Safe from any thread.
  virtual void poll() {}
  /// Makes the call in progress, and every later one, end soon. It neither blocks nor throws, and
  /// is safe from any thread.
  virtual void abort() = 0;
};

} // namespace schedc
