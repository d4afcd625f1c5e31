#include "compiler/lowering/AssignSlots.h"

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

/// `slotOf` is the slot last written for an action: first by its receive, then by itself.
void assignRank(const Shape &shape, RankProgram &rank, llvm::ArrayRef<Interval> times,
                ActionTable<int> &slotOf) {
  std::vector<Instruction> &list = rank.instructions;
  const bool hasOwnSlots = rank.slots > 0;
  SlotPool pool(rank.slots);
  for (int first = 0; first < std::ssize(list);) {
    const int last = list[first].step.joinsNext ? first + 1 : first;
    for (int index = first; index <= last; ++index) {
      Instruction &instruction = list[index];
      const Action action = instruction.action();
      const bool computes = instruction.op == Op::Compute;
      if (instruction.op == Op::Send || (computes && shape.sourceOf(action) != none))
        instruction.reads = slotOf[action];
      if (instruction.op == Op::Receive || (computes && shape.destinationOf(action) != none)) {
        if (!hasOwnSlots)
          instruction.writes = pool.take(times[first].start);
        slotOf[action] = instruction.writes;
      }
    }
    // Only now, or a cell could write the slot that its other half reads.
    for (int index = first; index <= last; ++index)
      if (list[index].reads != none && !hasOwnSlots)
        pool.release({times[index].end, index, list[index].reads});
    first = last + 1;
  }
}

} // namespace

void assignSlots(TimedProgram &timed) {
  const Shape &shape = timed.program.shape;
  ActionTable<int> slotOf(shape, none);
  for (int rank = 0; rank < shape.ranks; ++rank)
    assignRank(shape, timed.program.ranks[rank], timed.times[rank], slotOf);
}

} // namespace schedc
