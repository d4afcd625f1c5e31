// A rank's buffer slots, and the sends and receives that go through them.
#pragma once

#include "runtime/execute/Layout.h"

#include <unordered_map>

namespace schedc {

/// A slot belongs to one stream at a time, as the program's proof shows, so nothing here locks.
/// `write` and `read` are for the compute stream, and the transfers for jobs of the other.
///
/// A receiver must know a message's size before it arrives. Both ends of a boundary remember the
/// layout that went with each `signature` of the first stage's inputs, so the sender has to
/// announce only a new one, and in the steady state no host waits for another.
class Messenger {
public:
  Messenger(Group &pipeline, Streams &streams, bool announcesAll)
      : pipeline(pipeline), streams(streams), announcesAll(announcesAll) {}

  /// Between steps.
  void reserve(int slotCount);
  void dropOutgrown();
  void forgetLayouts() {
    sent.clear();
    received.clear();
  }

  /// Returns the message's size.
  int64_t write(int slot, const Tensors &tensors, const Layout &layout);
  const Layout &layoutIn(int slot) const { return slots[slot].layout; }
  Tensors read(int slot) { return slots[slot].layout.unpack(slots[slot].memory, streams); }

  struct Transfer {
    bool isSend;
    int slot;
    int peer;
    /// For outputs: the stage that gave them.
    int boundary = none;
    uint64_t signature = 0;
    /// For a receive of gradients.
    const Layout *gradients = nullptr;
  };

  /// Each transfer becomes a job through one of these two, which the host calls in the program's
  /// order. The first is empty if the transfer has to wait for its place in the stream.
  Transport::Ending beginEarly(const Transfer &transfer);
  std::function<void()> jobFor(const Transfer &transfer);

private:
  struct Slot {
    Layout layout;
    at::Tensor memory;
    /// The part of `memory` that the message fills.
    at::Tensor message;
    /// Smaller memory from earlier in the step, which a stream may still be using.
    Tensors outgrown;
  };
  using Known = std::unordered_map<uint64_t, Layout>;

  void shape(Slot &slot, const Layout &layout);
  bool isDueToForget(const Known &layouts) const;
  std::pair<Known::iterator, bool> lookUp(Known &layouts, uint64_t signature) const;
  void announce(const Transfer &send);
  const Layout &awaitLayout(const Transfer &receive);
  const Layout *foreseeLayout(const Transfer &receive);

  Group &pipeline;
  Streams &streams;
  const bool announcesAll;
  std::vector<Slot> slots;
  /// By boundary.
  std::unordered_map<int, Known> sent;
  std::unordered_map<int, Known> received;
  /// Receives that wait for their place. Until they have ended, `received` is their jobs', and no
  /// later receive may overtake them.
  std::atomic<int> receivesInLine = 0;
};

} // namespace schedc
