#include "compiler/lowering/AssignEvents.h"

#include "llvm/ADT/DenseMap.h"

namespace schedc {
namespace {

class EventAssigner {
public:
  explicit EventAssigner(RankProgram &rank)
      : rank(rank), list(rank.instructions), awaits(list.size(), none),
        lastUseOf(rank.slots, none) {}

  void run() {
    for (int index = 0; index < std::ssize(list); ++index)
      findWaits(index);
    numberEvents();
  }

private:
  void findWaits(int index) {
    const Instruction &instruction = list[index];
    // A cell waits, in its first instruction, for all that its parts need.
    const int waiter = index > 0 && list[index - 1].step.joinsNext ? index - 1 : index;
    rank.forEachSlot(instruction,
                     [&](int slot) { order(std::exchange(lastUseOf[slot], index), waiter); });

    int &gather = gatherOf.try_emplace(instruction.action().stage, none).first->second;
    if (instruction.stream() == Stream::Compute) {
      order(gather, waiter);
      lastCompute = index;
    } else if (instruction.op != Op::Send) {
      order(lastCompute, waiter);
    }
    if (instruction.op == Op::Gather)
      gather = index;
  }

  /// Makes `later` wait for the end of `earlier`'s cell, unless its stream already has.
  void order(int earlier, int later) {
    const Stream stream = list[later].stream();
    if (earlier == none || list[earlier].stream() == stream)
      return;
    if (list[earlier].step.joinsNext)
      ++earlier;
    if (earlier > waitedFor[stream])
      awaits[later] = waitedFor[stream] = earlier;
  }

  /// Each record has exactly one wait, after which its event can be recorded again.
  void numberEvents() {
    std::vector<bool> isAwaited(list.size());
    for (const int earlier : awaits)
      if (earlier != none)
        isAwaited[earlier] = true;
    PerStream<std::vector<int>> freeEvents;
    for (int index = 0; index < std::ssize(list); ++index) {
      Instruction &instruction = list[index];
      if (awaits[index] != none) {
        instruction.waits = list[awaits[index]].records;
        freeEvents[otherThan(instruction.stream())].push_back(instruction.waits);
      }
      if (!isAwaited[index])
        continue;
      std::vector<int> &free = freeEvents[instruction.stream()];
      if (free.empty())
        free.push_back(rank.events++);
      instruction.records = free.back();
      free.pop_back();
    }
  }

  RankProgram &rank;
  std::vector<Instruction> &list;
  /// By stage: its latest gather.
  llvm::SmallDenseMap<int, int, 16> gatherOf;
  /// For each instruction, the one on the other stream that it waits for.
  std::vector<int> awaits;
  /// For each slot.
  std::vector<int> lastUseOf;
  PerStream<int> waitedFor = {none, none};
  int lastCompute = none;
};

} // namespace

void assignEvents(Program &program) {
  for (RankProgram &rank : program.ranks)
    EventAssigner(rank).run();
}

} // namespace schedc
