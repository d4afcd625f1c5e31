// Moves bytes among the members of one group of ranks.
#pragma once

#include <ATen/core/Tensor.h>

namespace schedc {

/// All but `poll` and `abort` are called from jobs of the communication stream, one at a time, and
/// are complete in that stream's order. Tensors are contiguous, and both ends agree on their size.
/// Messages carry no tags, and nothing may rely on buffering. Failures are exceptions.
class Transport {
public:
  virtual ~Transport() = default;

  /// Sets up both directions to `peer`, which makes the matching call.
  virtual void connect(int /*peer*/) {}
  virtual void send(const at::Tensor &bytes, int peer) = 0;
  virtual void receive(const at::Tensor &bytes, int peer) = 0;

  /// A send that is done with `bytes` when it ends, but may be under way until `flush`. That only
  /// ever lets a rank get further, so what is proved for `send` holds for it.
  virtual void sendAhead(const at::Tensor &bytes, int peer) { send(bytes, peer); }
  virtual void flush() {}

  /// Sums in place.
  virtual void allReduce(const at::Tensor &values) = 0;
  /// `whole` becomes the members' `part`s, in their order.
  virtual void allGather(const at::Tensor &whole, const at::Tensor &part) = 0;
  /// `part` becomes this member's share of the sum of the `whole`s.
  virtual void reduceScatter(const at::Tensor &part, const at::Tensor &whole) = 0;

  /// Throws if something has failed in the background. Safe from any thread.
  virtual void poll() {}
  /// Makes the call in progress, and every later one, end soon. Safe from any thread.
  virtual void abort() = 0;
};

} // namespace schedc
