// A rank's buffer slots, and the sends and receives that go through them.
#pragma once

#include "runtime/control/Group.h"
#include "runtime/transport/PayloadSpec.h"

#include "llvm/ADT/SmallVector.h"

#include <map>

namespace schedc {

/// A flag for each tensor of a message, which the receiver's host needs and the values cannot tell.
/// An output is marked if it shares memory with another, and a gradient if there is none.
using Marks = llvm::SmallVector<bool, 8>;

/// What a message holds.
struct Payload {
  Tensors tensors;
  Marks marks;
};

/// A slot belongs to one stream at a time, as the program's proof shows, so nothing here locks.
/// `write` and `read` are for the compute stream, and the transfers for jobs of the other.
///
/// A message of one dense tensor is not copied. The producer's tensor becomes the slot's memory, if
/// nothing else refers to it, and the memory that a receive fills becomes the consumer's tensor.
/// So a slot never holds more than its latest message. Several tensors are packed and unpacked.
///
/// A receiver must know a message's size before it arrives. Both ends of a boundary remember the
/// spec that went with each `signature` of a microbatch's data, so the sender has to
/// announce only a new one, and in the steady state no host waits for another.
///
/// In host memory the marks travel in the message. On a device, reading them there would make the
/// host wait, so they are announced with the spec and then taken to stay. Only if the first
/// gradients lack one are the marks of all later ones announced too.
class Messenger {
public:
  Messenger(Group &pipeline, c10::Device device, bool announcesAll)
      : pipeline(pipeline), streams(*pipeline.streams), device(device), announcesAll(announcesAll) {
  }

  /// Between steps. Call `endStep` once the compute stream has waited for all transfers.
  void beginStep(const RankProgram &program);
  void endStep();
  void forgetSpecs() {
    sent.clear();
    received.clear();
  }

  /// Messages of one kind have one spec.
  struct Kind {
    /// The stages that give and take them, and the rank at the other end.
    int stage;
    int consumer;
    int peer;
    bool areGradients;
    uint64_t signature;

    auto operator<=>(const Kind &) const = default;
  };

  /// Returns the spec in which it travels, whose memory formats are those of the kind's first.
  const PayloadSpec &write(int slot, const Kind &kind, Payload payload, const PayloadSpec &spec);
  const PayloadSpec &specIn(int slot) const { return slots[slot].spec; }
  Payload read(int slot);
  /// The bytes that `write` has brought into slots, less those that it and `read` have taken out.
  int64_t netBytesWritten() const { return netBytes; }

  struct Transfer {
    bool isSend;
    int slot;
    Kind kind;
    /// For a receive of gradients.
    const PayloadSpec *gradients = nullptr;
  };

  /// The host calls this in the program's order, and `markIssued` once the job is on the stream.
  Job jobFor(const Transfer &transfer);
  void markIssued(const Transfer &transfer);

private:
  struct Slot {
    PayloadSpec spec;
    Marks marks;
    /// A tensor of any type, whose storage starts with the message.
    at::Tensor memory;
  };

  /// What both ends know about a kind of message.
  struct Agreement {
    PayloadSpec spec;
    /// Those of the first announcement, once that is made.
    std::optional<Marks> marks = {};
  };

  int64_t bytesOf(const PayloadSpec &spec) const;
  at::Tensor messageIn(const Slot &slot) const;
  void fill(Slot &slot, Tensors tensors) const;
  bool needsAnnouncement(const Kind &kind, const Agreement &agreed) const;
  void announce(const Transfer &send);
  void awaitAnnouncement(const Transfer &receive);
  void receive(const Transfer &transfer);

  Group &pipeline;
  Streams &streams;
  const c10::Device device;
  const bool announcesAll;
  std::vector<Slot> slots;
  /// Each slot has an event for the end of its latest send, numbered after the program's own.
  int firstEvent = 0;
  int64_t netBytes = 0;
  /// The host's.
  std::map<Kind, Agreement> sent;
  /// The jobs'.
  std::map<Kind, Agreement> received;
};

} // namespace schedc
