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
  void forgetLayouts() { known.clear(); }

  /// Returns the message's size.
  int64_t write(int slot, const Tensors &tensors, const Layout &layout);
  const Layout &layoutIn(int slot) const { return slots[slot].layout; }
  Tensors read(int slot) { return slots[slot].layout.unpack(slots[slot].memory, streams); }

  /// `boundary` is the stage whose outputs travel.
  void sendOutputs(int slot, int peer, int boundary, uint64_t signature);
  void receiveOutputs(int slot, int peer, int boundary, uint64_t signature);
  void send(int slot, int peer);
  void receive(int slot, int peer, const Layout &layout);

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
  Known &knownAt(int boundary);

  Group &pipeline;
  Streams &streams;
  const bool announcesAll;
  std::vector<Slot> slots;
  std::unordered_map<int, Known> known;
};

} // namespace schedc
