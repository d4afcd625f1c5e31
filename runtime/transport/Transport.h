// Moves bytes among the members of one group of ranks.
#pragma once

#include <ATen/core/Tensor.h>

namespace schedc {

/// Unless it says otherwise, a function is called from jobs of the communication stream, one at a
/// time, and is complete in that stream's order. Tensors are contiguous, and both ends agree on
/// their size. Messages carry no tags, and nothing may rely on buffering. Failures are exceptions.
class Transport {
public:
  virtual ~Transport() = default;

  /// Sets up both directions to `peer`, which makes the matching call.
  virtual void connect(int /*peer*/) {}
  virtual void send(const at::Tensor &bytes, int peer) = 0;
  virtual void receive(const at::Tensor &bytes, int peer) = 0;

  /// Whether a transfer, once begun, goes on with no thread of ours. The host may then begin it
  /// ahead of its place in the stream, and leave only the wait for its end to a job. That only ever
  /// lets a rank get further, so what is proved for `send` and `receive` holds for it.
  virtual bool runsUnattended() const { return false; }
  /// Waits for a transfer's end, and returns whether it came. `poll` cuts the wait short.
  using Ending = std::function<bool()>;
  /// These require `runsUnattended`, never block, and leave failures to the Ending. Transfers to a
  /// peer, and those from it, meet in the order of their beginning.
  virtual Ending beginSend(const at::Tensor & /*bytes*/, int /*peer*/) { return {}; }
  virtual Ending beginReceive(const at::Tensor & /*bytes*/, int /*peer*/) { return {}; }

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
