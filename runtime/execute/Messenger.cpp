#include "runtime/execute/Messenger.h"

#include <cstring>

namespace schedc {

void Messenger::reserve(int slotCount) { slots.resize(std::max<size_t>(slots.size(), slotCount)); }

void Messenger::dropOutgrown() {
  for (Slot &slot : slots)
    slot.outgrown.clear();
}

void Messenger::shape(Slot &slot, const Layout &layout) {
  const int64_t bytes = layout.bytes();
  if (!slot.memory.defined() || slot.memory.numel() < bytes)
    slot.outgrown.push_back(std::exchange(slot.memory, streams.allocate(bytes)));
  if (!slot.message.defined() || slot.message.numel() != bytes)
    slot.message = slot.memory.narrow(0, 0, bytes);
  slot.layout = layout;
}

int64_t Messenger::write(int slot, const Tensors &tensors, const Layout &layout) {
  Slot &into = slots[slot];
  shape(into, layout);
  into.layout.pack(tensors, into.memory, streams);
  return into.message.numel();
}

/// Both ends see the same sequence of signatures, so they forget at the same moment.
bool Messenger::isDueToForget(const Known &layouts) const {
  constexpr size_t mostRemembered = 4096;
  return announcesAll || layouts.size() == mostRemembered;
}

std::pair<Messenger::Known::iterator, bool> Messenger::lookUp(Known &layouts,
                                                              uint64_t signature) const {
  if (isDueToForget(layouts))
    layouts.clear();
  return layouts.try_emplace(signature);
}

void Messenger::announce(const Transfer &send) {
  if (send.boundary == none)
    return;
  const Layout &layout = slots[send.slot].layout;
  const auto [agreed, isNew] = lookUp(sent[send.boundary], send.signature);
  if (isNew) {
    agreed->second = layout;
    pipeline.mailbox->send(send.peer, Mailbox::Topic::Layout, layout.encode());
  } else if (agreed->second != layout) {
    throwRuntime("wrong shape: stage {0} gave {1}, but rank {2} expects {3}, as for earlier inputs "
                 "of this shape (if that is meant, declare dynamic shapes, or have all ranks "
                 "forget their shapes)",
                 send.boundary, layout.str(), send.peer, agreed->second.str());
  }
}

const Layout &Messenger::awaitLayout(const Transfer &receive) {
  if (receive.gradients)
    return *receive.gradients;
  const auto [agreed, isNew] = lookUp(received[receive.boundary], receive.signature);
  if (isNew)
    agreed->second =
        Layout::decode(pipeline.mailbox->receive(receive.peer, Mailbox::Topic::Layout));
  return agreed->second;
}

/// Null if the sender will announce it.
const Layout *Messenger::foreseeLayout(const Transfer &receive) {
  if (receive.gradients)
    return receive.gradients;
  const Known &layouts = received[receive.boundary];
  const auto found = layouts.find(receive.signature);
  return found == layouts.end() || isDueToForget(layouts) ? nullptr : &found->second;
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
  const at::Tensor landing = streams.allocate(layout->bytes());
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
  if (transfer.isSend)
    return [this, transfer] {
      announce(transfer);
      pipeline.transport->send(slots[transfer.slot].message, transfer.peer);
    };
  ++receivesInLine;
  return [this, transfer] {
    Slot &slot = slots[transfer.slot];
    shape(slot, awaitLayout(transfer));
    pipeline.transport->receive(slot.message, transfer.peer);
    --receivesInLine;
  };
}

} // namespace schedc
