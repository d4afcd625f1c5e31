#include "runtime/execute/Messenger.h"

#include "runtime/execute/Ownership.h"
#include "runtime/transport/Borrow.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/empty.h>

#include <span>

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

int64_t capacityOf(const at::Tensor &memory) {
  return memory.defined() ? static_cast<int64_t>(memory.storage().nbytes()) : 0;
}

/// A tensor that takes the memory over must not bring more along than its own bytes.
bool canCarry(const at::Tensor &memory, const Layout &layout, int64_t bytes) {
  return layout.isOneTensor() ? capacityOf(memory) == bytes : capacityOf(memory) >= bytes;
}

std::span<uint8_t> hostBytesOf(const at::Tensor &memory) {
  return {static_cast<uint8_t *>(memory.storage().mutable_data()), memory.storage().nbytes()};
}

// A message of one gradient has no room for a mark, so all its bits are set if there is none. In
// every floating-point type that is a NaN. A real gradient of just those NaNs gets another NaN.
constexpr uint8_t allBits = 0xFF;

bool meansNoGradient(std::span<const uint8_t> bytes) {
  return llvm::all_of(bytes, [](uint8_t byte) { return byte == allBits; });
}

void markGradient(std::span<uint8_t> bytes, bool isAbsent) {
  if (isAbsent)
    std::ranges::fill(bytes, allBits);
  else if (meansNoGradient(bytes))
    bytes.front() = allBits - 1;
}

} // namespace

void Messenger::beginStep(const RankProgram &program) {
  slots.resize(program.slots);
  firstEvent = program.events;
}

void Messenger::endStep() {
  for (Slot &slot : slots)
    slot.memory.reset();
}

int64_t Messenger::bytesOf(const Layout &layout) const {
  if (layout.isOneTensor())
    return layout.usedBytes();
  const auto marks = static_cast<int64_t>(streams.isHostMemory() ? layout.count() : 0);
  return std::max(layout.bytes(), padded(layout.usedBytes() + marks));
}

/// On the host it owns the memory: Gloo may still carry out a transfer that has been aborted.
at::Tensor Messenger::messageIn(const Slot &slot) const {
  return borrow(slot.memory.storage().mutable_data(), bytesOf(slot.layout),
                at::TensorOptions(device).dtype(at::kByte),
                streams.isHostMemory() ? slot.memory : at::Tensor());
}

/// The compute stream has waited for the slot's last send, so its memory may go.
void Messenger::fill(Slot &slot, Tensors tensors) const {
  const Layout &layout = slot.layout;
  if (layout.isOneTensor() && layout.isStorageOf(tensors.front()) &&
      tensors.front().device() == device) {
    slot.memory.reset();
    slot.memory = owned(std::move(tensors.front()));
    return;
  }
  if (!canCarry(slot.memory, layout, bytesOf(layout))) {
    slot.memory.reset();
    slot.memory = at::empty({bytesOf(layout)}, at::TensorOptions(device).dtype(at::kByte));
  }
  layout.pack(tensors, slot.memory);
}

const Layout &Messenger::write(int slot, const Kind &kind, Message message, const Layout &layout,
                               int peer) {
  const Layout &agreed = announcesAll || kind.areGradients
                             ? layout
                             : sent.try_emplace(kind, Agreement{layout}).first->second.layout;
  if (!agreed.hasShapesOf(layout))
    throwRuntime("wrong shape: stage {0} gave {1}, but rank {2} expects {3}, as for earlier inputs "
                 "of this shape (if that is meant, declare dynamic shapes, or have all ranks "
                 "forget their shapes)",
                 kind.stage, layout.str(), peer, agreed.str());
  Slot &into = slots[slot];
  into.layout = agreed;
  into.marks = std::move(message.marks);
  netBytes -= capacityOf(into.memory);
  fill(into, std::move(message.tensors));
  netBytes += capacityOf(into.memory);
  if (streams.isHostMemory() && !agreed.isOneTensor())
    llvm::copy(into.marks, hostBytesOf(into.memory).begin() + agreed.usedBytes());
  else if (streams.isHostMemory() && kind.areGradients)
    markGradient(hostBytesOf(into.memory), into.marks.front());
  return into.layout;
}

Message Messenger::read(int slot) {
  Slot &from = slots[slot];
  if (!from.layout.isOneTensor())
    return {from.layout.unpack(from.memory), from.marks};
  netBytes -= capacityOf(from.memory);
  Message message{Tensors(1), from.marks};
  message.tensors.front() = from.layout.tensorOver(std::exchange(from.memory, {}));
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
  slot.layout = receive.gradients ? *receive.gradients : agreed.layout;
}

void Messenger::receive(const Transfer &transfer) {
  awaitAnnouncement(transfer);
  Slot &slot = slots[transfer.slot];
  const Layout &layout = slot.layout;
  if (!canCarry(slot.memory, layout, bytesOf(layout))) {
    if (slot.memory.defined())
      streams.freeAfter(firstEvent + transfer.slot, std::move(slot.memory));
    slot.memory = streams.allocate(bytesOf(layout));
  }
  pipeline.transport->receive(messageIn(slot), transfer.peer);

  if (!streams.isHostMemory())
    return;
  const std::span<const uint8_t> bytes = hostBytesOf(slot.memory);
  if (layout.isOneTensor()) {
    slot.marks = {transfer.kind.areGradients && meansNoGradient(bytes)};
  } else {
    const auto marks = bytes.subspan(layout.usedBytes(), layout.count());
    slot.marks.assign(marks.begin(), marks.end());
  }
}

Job Messenger::jobFor(const Transfer &transfer) {
  if (!transfer.isSend)
    return [this, transfer] { receive(transfer); };
  announce(transfer);
  return [this, transfer] {
    pipeline.transport->send(messageIn(slots[transfer.slot]), transfer.peer);
  };
}

void Messenger::markIssued(const Transfer &transfer) {
  if (transfer.isSend)
    streams.record(Stream::Communication, firstEvent + transfer.slot);
}

} // namespace schedc
