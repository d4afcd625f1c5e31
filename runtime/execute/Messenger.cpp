#include "runtime/execute/Messenger.h"

#include "runtime/execute/Ownership.h"
#include "runtime/transport/Borrow.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/empty.h>

#include <span>

namespace schedc {
namespace {

/// "010 " and then the spec.
std::string encodeAnnouncement(const Marks &marks, const PayloadSpec &spec) {
  std::string notice;
  for (const bool mark : marks)
    notice += mark ? '1' : '0';
  return notice + ' ' + spec.encode();
}

std::pair<Marks, PayloadSpec> decodeAnnouncement(llvm::StringRef notice) {
  const auto [digits, spec] = notice.split(' ');
  return {Marks(llvm::map_range(digits, [](char digit) { return digit == '1'; })),
          PayloadSpec::decode(spec.str())};
}

int64_t capacityOf(const at::Tensor &memory) {
  return memory.defined() ? static_cast<int64_t>(memory.storage().nbytes()) : 0;
}

/// A tensor that takes the memory over must not bring more along than its own bytes.
bool canCarry(const at::Tensor &memory, const PayloadSpec &spec, int64_t bytes) {
  return spec.isOneTensor() ? capacityOf(memory) == bytes : capacityOf(memory) >= bytes;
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

int64_t Messenger::bytesOf(const PayloadSpec &spec) const {
  if (spec.isOneTensor())
    return spec.usedBytes();
  const auto marks = static_cast<int64_t>(streams.isHostMemory() ? spec.count() : 0);
  return std::max(spec.bytes(), padded(spec.usedBytes() + marks));
}

/// On the host it owns the memory: Gloo may still carry out a transfer that has been aborted.
at::Tensor Messenger::messageIn(const Slot &slot) const {
  return borrow(slot.memory.storage().mutable_data(), bytesOf(slot.spec),
                at::TensorOptions(device).dtype(at::kByte),
                streams.isHostMemory() ? slot.memory : at::Tensor());
}

/// The compute stream has waited for the slot's last send, so its memory may go.
void Messenger::fill(Slot &slot, Tensors tensors) const {
  const PayloadSpec &spec = slot.spec;
  if (spec.isOneTensor() && spec.isStorageOf(tensors.front()) &&
      tensors.front().device() == device) {
    slot.memory.reset();
    slot.memory = owned(std::move(tensors.front()));
    return;
  }
  if (!canCarry(slot.memory, spec, bytesOf(spec))) {
    slot.memory.reset();
    slot.memory = at::empty({bytesOf(spec)}, at::TensorOptions(device).dtype(at::kByte));
  }
  spec.pack(tensors, slot.memory);
}

const PayloadSpec &Messenger::write(int slot, const Kind &kind, Payload payload,
                                    const PayloadSpec &spec) {
  const PayloadSpec &agreed = announcesAll || kind.areGradients
                                  ? spec
                                  : sent.try_emplace(kind, Agreement{spec}).first->second.spec;
  if (!agreed.hasShapesOf(spec))
    throwRuntime("wrong shape: stage {0} gave {1}, but rank {2} expects {3}, as for earlier inputs "
                 "of this shape (if that is meant, declare dynamic shapes, or have all ranks "
                 "forget their shapes)",
                 kind.stage, spec.str(), kind.peer, agreed.str());
  Slot &into = slots[slot];
  into.spec = agreed;
  into.marks = std::move(payload.marks);
  netBytes -= capacityOf(into.memory);
  fill(into, std::move(payload.tensors));
  netBytes += capacityOf(into.memory);
  if (streams.isHostMemory() && !agreed.isOneTensor())
    llvm::copy(into.marks, hostBytesOf(into.memory).begin() + agreed.usedBytes());
  else if (streams.isHostMemory() && kind.areGradients)
    markGradient(hostBytesOf(into.memory), into.marks.front());
  return into.spec;
}

Payload Messenger::read(int slot) {
  Slot &from = slots[slot];
  if (!from.spec.isOneTensor())
    return {from.spec.unpack(from.memory), from.marks};
  netBytes -= capacityOf(from.memory);
  Payload payload{Tensors(1), from.marks};
  payload.tensors.front() = from.spec.tensorOver(std::exchange(from.memory, {}));
  return payload;
}

/// Both ends see the same transfers in the same order, so they give the same answer.
bool Messenger::needsAnnouncement(const Kind &kind, const Agreement &agreed) const {
  if (kind.areGradients && streams.isHostMemory())
    return false; // The receiver knows their spec from its outputs.
  return announcesAll || !agreed.marks ||
         (kind.areGradients && llvm::is_contained(*agreed.marks, true));
}

void Messenger::announce(const Transfer &send) {
  const Slot &slot = slots[send.slot];
  Agreement &agreed = sent[send.kind];
  if (needsAnnouncement(send.kind, agreed)) {
    pipeline.mailbox->send(send.kind.peer, Mailbox::Topic::Spec,
                           encodeAnnouncement(slot.marks, slot.spec));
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
    std::tie(slot.marks, agreed.spec) =
        decodeAnnouncement(pipeline.mailbox->receive(receive.kind.peer, Mailbox::Topic::Spec));
    agreed.marks = agreed.marks.value_or(slot.marks);
  } else {
    slot.marks = agreed.marks.value_or(Marks());
  }
  slot.spec = receive.gradients ? *receive.gradients : agreed.spec;
}

void Messenger::receive(const Transfer &transfer) {
  awaitAnnouncement(transfer);
  Slot &slot = slots[transfer.slot];
  const PayloadSpec &spec = slot.spec;
  if (!canCarry(slot.memory, spec, bytesOf(spec))) {
    if (slot.memory.defined())
      streams.freeAfter(firstEvent + transfer.slot, std::move(slot.memory));
    slot.memory = streams.allocate(bytesOf(spec));
  }
  pipeline.transport->receive(messageIn(slot), transfer.kind.peer);

  if (!streams.isHostMemory())
    return;
  const std::span<const uint8_t> bytes = hostBytesOf(slot.memory);
  if (spec.isOneTensor()) {
    slot.marks = {transfer.kind.areGradients && meansNoGradient(bytes)};
  } else {
    const auto marks = bytes.subspan(spec.usedBytes(), spec.count());
    slot.marks.assign(marks.begin(), marks.end());
  }
}

Job Messenger::jobFor(const Transfer &transfer) {
  if (!transfer.isSend)
    return [this, transfer] { receive(transfer); };
  announce(transfer);
  return [this, transfer] {
    pipeline.transport->send(messageIn(slots[transfer.slot]), transfer.kind.peer);
  };
}

void Messenger::markIssued(const Transfer &transfer) {
  if (transfer.isSend)
    streams.record(Stream::Communication, firstEvent + transfer.slot);
}

} // namespace schedc
