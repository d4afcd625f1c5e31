#include "compiler/proof/ProveBuffers.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Walks one rank's list. A stream runs in order, so all that it knows of the other stream is one
/// number: the latest instruction there that it has waited for.
class RankProof {
public:
  RankProof(const Program &program, int rank)
      : program(program), rank(rank), own(program.ranks[rank]), list(own.instructions),
        recordOf(own.events, none), slots(own.slots) {}

  void run() {
    for (index = 0; index < std::ssize(list); ++index) {
      const Instruction &instruction = list[index];
      if (instruction.waits != none)
        wait(instruction);
      useSlots(instruction);
      checkCollective(instruction);
      if (instruction.records != none)
        recordOf[instruction.records] = index;
    }
  }

private:
  struct Slot {
    int lastUse = none;
    /// What that use wrote, if it was a write.
    std::optional<Message> content;
  };

  [[noreturn]] void fail(const std::string &why) const {
    abandon(program.accuse(Code::Mismatch, rank, list[index], why));
  }

  void requireAfter(int earlier, const char *shared) {
    const Stream stream = list[index].stream();
    if (earlier != none && list[earlier].stream() != stream && waitedFor[stream] < earlier)
      fail(text("does not wait for {0} on the other stream, and both use {1}",
                program.describe(list[earlier]), shared));
  }

  void wait(const Instruction &instruction) {
    const int record = recordOf[instruction.waits];
    const Stream stream = instruction.stream();
    if (record == none)
      fail(text("waits for event {0} before anything records it", instruction.waits));
    if (list[record].stream() != stream)
      waitedFor[stream] = std::max(waitedFor[stream], record);
  }

  void useSlots(const Instruction &instruction) {
    const Messages toRead = program.messagesReadBy(instruction);
    const Messages toWrite = program.messagesWrittenBy(instruction);
    const llvm::ArrayRef<int> reads = own.slotsIn(instruction.reads);
    const llvm::ArrayRef<int> writes = own.slotsIn(instruction.writes);
    checkCount(reads.size(), toRead.size(), "read", "from");
    checkCount(writes.size(), toWrite.size(), "write", "to");
    for (const auto &[slot, message] : llvm::zip(reads, toRead)) {
      read(slot, message);
      if (llvm::is_contained(writes, slot))
        fail(text("writes slot {0} while it reads it", slot));
    }
    for (const auto &[slot, message] : llvm::zip(writes, toWrite))
      write(slot, message);
  }

  void checkCount(size_t named, size_t needed, const char *verb, const char *preposition) const {
    if (named == needed)
      return;
    if (needed == 0)
      fail(text("has nothing to {0} {1} a slot", verb, preposition));
    fail(text("needs {0} to {1}",
              needed == 1 ? "a slot" : counted(static_cast<int64_t>(needed), "slot"), verb));
  }

  void read(int number, Message message) {
    Slot &slot = slots[number];
    if (!slot.content)
      fail(text("reads slot {0}, which is empty", number));
    if (*slot.content != message)
      fail(text("reads slot {0}, which holds the tensor of {1}", number,
                program.describe(list[slot.lastUse])));
    requireAfter(slot.lastUse, "one slot");
    slot = {index, std::nullopt};
  }

  void write(int number, Message message) {
    Slot &slot = slots[number];
    if (slot.content)
      fail(text("overwrites slot {0} before the tensor of {1} is read", number,
                program.describe(list[slot.lastUse])));
    if (index > 0 && list[index - 1].step.joinsNext && slot.lastUse == index - 1)
      fail(text("writes slot {0} while {1}, which it overlaps, reads it", number,
                program.describe(list[index - 1])));
    requireAfter(slot.lastUse, "one slot");
    slot = {index, message};
  }

  void checkCollective(const Instruction &instruction) {
    const int stage = instruction.action().stage;
    if (instruction.stream() == Stream::Compute) {
      if (const auto gather = gatherOf.find(stage); gather != gatherOf.end())
        requireAfter(gather->second, "the stage's parameters");
      lastCompute = index;
    } else if (instruction.op == Op::Gather) {
      // The allocator may hand it memory that any earlier compute is still using.
      requireAfter(lastCompute, "the allocator's memory");
      gatherOf[stage] = index;
    } else if (instruction.op == Op::Reduce) {
      requireAfter(lastCompute, "the gradients");
    }
  }

  const Program &program;
  int rank;
  const RankProgram &own;
  llvm::ArrayRef<Instruction> list;
  /// By stage: its latest gather.
  llvm::SmallDenseMap<int, int> gatherOf;
  std::vector<int> recordOf;
  std::vector<Slot> slots;
  PerStream<int> waitedFor = {none, none};
  int lastCompute = none;
  int index = 0;
};

} // namespace

llvm::Error proveBuffers(const Program &program) {
  return attempt([&] {
    for (int rank = 0; rank < program.shape.ranks; ++rank)
      RankProof(program, rank).run();
  });
}

} // namespace schedc
