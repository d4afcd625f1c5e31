#include "runtime/execute/Messenger.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace schedc {
namespace {

/// "010 " and then the layout.
std::string encodeAnnouncement(const Marks &marks, const Layout &layout) {
  std::string note;
  for (const bool mark : marks)
    note += mark ? '1' : '0';
  return note + ' ' + layout.encode();
}

std::pair<Marks, Layout> decodeAnnouncement(llvm::StringRef note) {
  const auto [digits, layout] = note.split(' ');
  return {Marks(llvm::map_range(digits, [](char digit) { return digit == '1'; })),
          Layout::decode(layout.str())};
}

} // namespace

void Messenger::reserve(int slotCount) { slots.resize(std::max<size_t>(slots.size(), slotCount)); }

void Messenger::dropOutgrown() {
  for (Slot &slot : slots)
    slot.outgrown.clear();
}

int64_t Messenger::bytesOf(const Layout &layout) const {
  const auto marks = static_cast<int64_t>(streams.isHostMemory() ? layout.count() : 0);
  return std::max(layout.bytes(), padded(layout.usedBytes() + marks));
}

void Messenger::shape(Slot &slot, const Layout &layout) {
  const int64_t bytes = bytesOf(layout);
  if (!slot.memory.defined() || slot.memory.numel() < bytes)
    slot.outgrown.push_back(std::exchange(slot.memory, streams.allocate(bytes)));
  if (!slot.message.defined() || slot.message.numel() != bytes)
    slot.message = slot.memory.narrow(0, 0, bytes);
  slot.layout = layout;
}

const Layout &Messenger::write(int slot, const Kind &kind, const Message &message,
                               const Layout &layout, int peer) {
  const Layout &agreed = announcesAll || kind.areGradients
                             ? layout
                             : sent.try_emplace(kind, Agreement{layout}).first->second.layout;
  if (!agreed.hasShapesOf(layout))
    throwRuntime("wrong shape: stage {0} gave {1}, but rank {2} expects {3}, as for earlier inputs "
                 "of this shape (if that is meant, declare dynamic shapes, or have all ranks "
                 "forget their shapes)",
                 kind.stage, layout.str(), peer, agreed.str());
  Slot &into = slots[slot];
  shape(into, agreed);
  agreed.pack(message.tensors, into.memory, streams);
  into.marks = message.marks;
  if (streams.isHostMemory())
    llvm::copy(message.marks, into.memory.data_ptr<uint8_t>() + agreed.usedBytes());
  return into.layout;
}

Message Messenger::read(int slot) {
  const Slot &from = slots[slot];
  Message message{from.layout.unpack(from.memory, streams), from.marks};
  if (streams.isHostMemory()) {
    const uint8_t *marks = from.memory.const_data_ptr<uint8_t>() + from.layout.usedBytes();
    message.marks.assign(marks, marks + from.layout.count());
  }
  return message;
}

/// Both ends see the same transfers in the same order, so they give the same answer.
bool Messenger::needsAnnouncement(const Kind &kind, const Agreement &agreed) const {
  if (kind.areGradients && streams.isHostMemory())
    return false; // The receiver knows their layout from its outputs.
  return announcesAll || !agreed.marks ||
         (kind.areGradients && llvm::is_contained(*agreed.marks, true));
}

void Messenger::announce(const Transfer &send) {
  const Slot &slot = slots[send.slot];
  Agreement &agreed = sent[send.kind];
  if (needsAnnouncement(send.kind, agreed)) {
    pipeline.mailbox->send(send.peer, Mailbox::Topic::Layout,
                           encodeAnnouncement(slot.marks, slot.layout));
    agreed.marks = agreed.marks.value_or(slot.marks);
  } else if (!send.kind.areGradients && !streams.isHostMemory() &&
             !std::ranges::equal(slot.marks, *agreed.marks, std::less_equal())) {
    throwRuntime("outputs of stage {0} share memory, which they did not for earlier inputs of this "
                 "shape: clone one of them, or declare dynamic shapes",
                 send.kind.stage);
  }
}

void Messenger::awaitAnnouncement(const Transfer &receive) {
  Slot &slot = slots[receive.slot];
  Agreement &agreed = received[receive.kind];
  if (needsAnnouncement(receive.kind, agreed)) {
    std::tie(slot.marks, agreed.layout) =
        decodeAnnouncement(pipeline.mailbox->receive(receive.peer, Mailbox::Topic::Layout));
    agreed.marks = agreed.marks.value_or(slot.marks);
  } else {
    slot.marks = agreed.marks.value_or(Marks());
  }
  shape(slot, receive.gradients ? *receive.gradients : agreed.layout);
}

/// Null if the sender will announce it.
const Layout *Messenger::foreseeLayout(const Transfer &receive) {
  const Agreement &agreed = received[receive.kind];
  if (needsAnnouncement(receive.kind, agreed))
    return nullptr;
  return receive.gradients ? receive.gradients : &agreed.layout;
}

Transport::Ending Messenger::beginEarly(const Transfer &transfer) {
  if (!pipeline.transport->runsUnattended())
    return {};
  if (transfer.isSend) {
    announce(transfer);
    return pipeline.transport->beginSend(slots[transfer.slot].message, transfer.peer);
  }

  // An earlier send may still be reading the slot, so the message lands beside it. Only for a small
  // one is that copy worth the time that it saves.
  constexpr int64_t small = int64_t{64} << 10;
  const Layout *layout = receivesInLine == 0 ? foreseeLayout(transfer) : nullptr;
  if (!layout || layout->bytes() > small)
    return {};
  const at::Tensor landing = streams.allocate(bytesOf(*layout));
  return [this, &slot = slots[transfer.slot], landing, layout,
          ending = pipeline.transport->beginReceive(landing, transfer.peer)] {
    if (!ending())
      return false;
    shape(slot, *layout);
    std::memcpy(slot.message.data_ptr(), landing.const_data_ptr(), landing.nbytes());
    return true;
  };
}

std::function<void()> Messenger::jobFor(const Transfer &transfer) {
  if (transfer.isSend) {
    announce(transfer);
    return
        [this, transfer] { pipeline.transport->send(slots[transfer.slot].message, transfer.peer); };
  }
  ++receivesInLine;
  return [this, transfer] {
    awaitAnnouncement(transfer);
    pipeline.transport->receive(slots[transfer.slot].message, transfer.peer);
    --receivesInLine;
  };
}

} // namespace schedc
