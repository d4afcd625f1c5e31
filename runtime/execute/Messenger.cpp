#include "runtime/execute/Messenger.h"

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

Messenger::Known &Messenger::knownAt(int boundary) {
  // Both ends see the same sequence of signatures, so they forget at the same moment.
  constexpr size_t mostRemembered = 4096;
  Known &layouts = known[boundary];
  if (announcesAll || layouts.size() == mostRemembered)
    layouts.clear();
  return layouts;
}

void Messenger::sendOutputs(int slot, int peer, int boundary, uint64_t signature) {
  const Layout &layout = slots[slot].layout;
  const auto [agreed, isNew] = knownAt(boundary).try_emplace(signature, layout);
  if (isNew)
    pipeline.mailbox->send(peer, Mailbox::Topic::Layout, layout.encode());
  else if (agreed->second != layout)
    throwRuntime(
        "wrong shape: stage {0} gave {1}, but rank {2} expects {3}, as for earlier inputs "
        "of this shape "
        "(if that is meant, declare dynamic shapes, or have all ranks forget their shapes)",
        boundary, layout.str(), peer, agreed->second.str());
  send(slot, peer);
}

void Messenger::receiveOutputs(int slot, int peer, int boundary, uint64_t signature) {
  const auto [agreed, isNew] = knownAt(boundary).try_emplace(signature);
  if (isNew)
    agreed->second = Layout::decode(pipeline.mailbox->receive(peer, Mailbox::Topic::Layout));
  receive(slot, peer, agreed->second);
}

void Messenger::send(int slot, int peer) {
  pipeline.transport->sendAhead(slots[slot].message, peer);
}

void Messenger::receive(int slot, int peer, const Layout &layout) {
  shape(slots[slot], layout);
  pipeline.transport->receive(slots[slot].message, peer);
}

} // namespace schedc
