#include "compiler/lowering/AssignSlots.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>

namespace schedc {
namespace {

struct FreeSlot {
  double since;
  int lastUse;
  int slot;

  auto operator<=>(const FreeSlot &) const = default;
};

class SlotPool {
public:
  explicit SlotPool(int &count) : count(count) {}

  void release(const FreeSlot &slot) { free.push(slot); }

  int take(double now) {
    // A slot that is freed at this very moment is left alone if it is the only one: real
    // transfers take time even where the costs say that they are free.
    if (free.empty() || free.top().since > now || (free.top().since == now && free.size() == 1))
      return count++;
    const int oldest = free.top().slot;
    free.pop();
    return oldest;
  }

private:
  int &count;
  std::priority_queue<FreeSlot, std::vector<FreeSlot>, std::greater<>> free;
};

/// `slotOf` is the slot that holds each message on this rank.
void assignRank(const Program &program, RankProgram &rank, llvm::ArrayRef<Interval> times,
                MessageTable<int> &slotOf) {
  std::vector<Instruction> &list = rank.instructions;
  const bool hasOwnSlots = rank.slots > 0;
  SlotPool pool(rank.slots);
  const auto assign = [&](Instruction &instruction, double now) {
    llvm::SmallVector<int, 2> slots;
    for (const Message message : program.messagesReadBy(instruction))
      slots.push_back(slotOf[message]);
    assert(!llvm::is_contained(slots, none) && "a message is read before it is written");
    instruction.reads = rank.operandFor(slots);

    const Messages written = program.messagesWrittenBy(instruction);
    if (!hasOwnSlots) {
      slots.resize(written.size());
      std::ranges::generate(slots, [&] { return pool.take(now); });
      instruction.writes = rank.operandFor(slots);
    }
    for (const auto &[message, slot] : llvm::zip_equal(written, rank.slotsIn(instruction.writes)))
      slotOf[message] = slot;
  };

  for (int first = 0; first < std::ssize(list);) {
    const int last = list[first].step.joinsNext ? first + 1 : first;
    for (int index = first; index <= last; ++index)
      assign(list[index], times[first].start);
    // Only now, or a cell could write the slot that its other half reads.
    for (int index = first; index <= last && !hasOwnSlots; ++index)
      for (const int slot : rank.slotsIn(list[index].reads))
        pool.release({times[index].end, index, slot});
    first = last + 1;
  }
}

} // namespace

void assignSlots(TimedProgram &timed) {
  Program &program = timed.program;
  MessageTable<int> slotOf(program.shape, none);
  for (int rank = 0; rank < program.shape.ranks; ++rank)
    assignRank(program, program.ranks[rank], timed.times[rank], slotOf);
}

} // namespace schedc
