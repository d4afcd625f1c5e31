// A rank's buffer slots, and the sends and receives that go through them.
#pragma once

#include "runtime/execute/Layout.h"

#include "llvm/ADT/SmallVector.h"

#include <map>

namespace schedc {

/// A flag for each tensor of a message, which the receiver's host needs and the values cannot tell.
/// An output is marked if it shares memory with another, and a gradient if there is none.
using Marks = llvm::SmallVector<bool, 8>;

struct Message {
  Tensors tensors;
  Marks marks;
};

/// A slot belongs to one stream at a time, as the program's proof shows, so nothing here locks.
/// `write` and `read` are for the compute stream, and the transfers for jobs of the other.
///
/// A receiver must know a message's size before it arrives. Both ends of a boundary remember the
/// layout that went with each `signature` of the first stage's inputs, so the sender has to
/// announce only a new one, and in the steady state no host waits for another.
///
/// In host memory the marks travel in the message. On a device, reading them there would make the
/// host wait, so they are announced with the layout and then taken to stay. Only if the first
/// gradients lack one are the marks of all later ones announced too.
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

  /// Messages of one kind have one layout.
  struct Kind {
    /// The stage that gives them.
    int stage;
    bool areGradients;
    uint64_t signature;

    auto operator<=>(const Kind &) const = default;
  };

  /// Returns the layout in which it travels, whose memory formats are those of the kind's first.
  const Layout &write(int slot, const Kind &kind, const Message &message, const Layout &layout,
                      int peer);
  const Layout &layoutIn(int slot) const { return slots[slot].layout; }
  Message read(int slot);

  struct Transfer {
    bool isSend;
    int slot;
    int peer;
    Kind kind;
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
    Marks marks;
    at::Tensor memory;
    /// The part of `memory` that the message fills.
    at::Tensor message;
    /// Smaller memory from earlier in the step, which a stream may still be using.
    Tensors outgrown;
  };

  /// What both ends know about a kind of message.
  struct Agreement {
    Layout layout;
    /// Those of the first announcement, once that is made.
    std::optional<Marks> marks = {};
  };

  int64_t bytesOf(const Layout &layout) const;
  void shape(Slot &slot, const Layout &layout);
  bool needsAnnouncement(const Kind &kind, const Agreement &agreed) const;
  void announce(const Transfer &send);
  void awaitAnnouncement(const Transfer &receive);
  const Layout *foreseeLayout(const Transfer &receive);

  Group &pipeline;
  Streams &streams;
  const bool announcesAll;
  std::vector<Slot> slots;
  /// The host's.
  std::map<Kind, Agreement> sent;
  std::map<Kind, Agreement> received;
  /// Receives that wait for their place. Until they have ended, `received` is their jobs', and no
  /// later receive may overtake them.
  std::atomic<int> receivesInLine = 0;
};

} // namespace schedc
