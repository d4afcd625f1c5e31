#include "compiler/lowering/AssignBuffers.h"

#include <queue>

namespace schedc {
namespace {

struct FreeSlot {
  double since;
  int lastUse;
  int slot;

  auto operator<=>(const FreeSlot &) const = default;
};

class RankAssigner {
public:
  /// `lastTouch` and `gatherOf` are scratch space. Ranks have no stage in common, so they share it.
  RankAssigner(const Shape &shape, RankProgram &rank, llvm::ArrayRef<Interval> times,
               ActionTable<int> &lastTouch, std::vector<int> &gatherOf)
      : shape(shape), rank(rank), list(rank.instructions), times(times), lastTouch(lastTouch),
        gatherOf(gatherOf), awaits(list.size(), none), lastReadOf(rank.slots, none) {}

  void run() {
    for (int first = 0; first < std::ssize(list);) {
      const int last = list[first].step.joinsNext ? first + 1 : first;
      for (int at = first; at <= last; ++at)
        assign(at, first);
      // Only now, or a cell could write the slot that its other half reads.
      for (int at = first; at <= last; ++at)
        if (list[at].reads != none)
          releaseSlot(at);
      first = last + 1;
    }
    assignEvents();
  }

private:
  /// A cell waits, in its first instruction, for all that its parts need.
  void assign(int at, int first) {
    Instruction &each = list[at];
    const Action action = each.action();
    const bool computes = each.op == Op::Compute;
    if (each.op == Op::Send || (computes && shape.sourceOf(action) != none)) {
      each.reads = list[lastTouch[action]].writes;
      order(lastTouch[action], first);
    }
    if (each.op == Op::Receive || (computes && shape.destinationOf(action) != none)) {
      if (hasOwnSlots())
        order(lastReadOf[each.writes], first);
      else
        each.writes = takeSlot(first);
      lastTouch[action] = at;
    }

    if (each.stream() == Stream::Compute) {
      order(gatherOf[action.stage], first);
      lastCompute = at;
    } else if (!each.isTransfer()) {
      order(lastCompute, at);
      if (each.op == Op::Gather)
        gatherOf[action.stage] = at;
    }
  }

  bool hasOwnSlots() const { return !lastReadOf.empty(); }

  void releaseSlot(int reader) {
    if (hasOwnSlots())
      lastReadOf[list[reader].reads] = reader;
    else
      freeSlots.push({times[reader].end, reader, list[reader].reads});
  }

  int takeSlot(int user) {
    // A slot that is freed at this very moment is left alone if it is the only one: real
    // transfers take time even where the costs say that they are free.
    const double now = times[user].start;
    if (freeSlots.empty() || freeSlots.top().since > now ||
        (freeSlots.top().since == now && freeSlots.size() == 1))
      return rank.slots++;
    const FreeSlot oldest = freeSlots.top();
    freeSlots.pop();
    order(oldest.lastUse, user);
    return oldest.slot;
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
  void assignEvents() {
    std::vector<bool> isAwaited(list.size());
    for (const int earlier : awaits)
      if (earlier != none)
        isAwaited[earlier] = true;
    PerStream<std::vector<int>> freeEvents;
    for (int at = 0; at < std::ssize(list); ++at) {
      Instruction &each = list[at];
      if (awaits[at] != none) {
        each.waits = list[awaits[at]].records;
        freeEvents[otherThan(each.stream())].push_back(each.waits);
      }
      if (!isAwaited[at])
        continue;
      std::vector<int> &free = freeEvents[each.stream()];
      if (free.empty())
        free.push_back(rank.events++);
      each.records = free.back();
      free.pop_back();
    }
  }

  const Shape &shape;
  RankProgram &rank;
  std::vector<Instruction> &list;
  llvm::ArrayRef<Interval> times;
  /// The instruction that last wrote a slot for an action: first its receive, then itself.
  ActionTable<int> &lastTouch;
  std::vector<int> &gatherOf;
  /// For each instruction, the one on the other stream that it waits for.
  std::vector<int> awaits;
  /// For each slot that the rank came with.
  std::vector<int> lastReadOf;
  std::priority_queue<FreeSlot, std::vector<FreeSlot>, std::greater<>> freeSlots;
  PerStream<int> waitedFor = {none, none};
  int lastCompute = none;
};

} // namespace

void assignBuffers(TimedProgram &timed) {
  const Shape &shape = timed.program.shape;
  ActionTable<int> lastTouch(shape, none);
  std::vector<int> gatherOf(shape.stages(), none);
  for (int rank = 0; rank < shape.ranks; ++rank)
    RankAssigner(shape, timed.program.ranks[rank], timed.times[rank], lastTouch, gatherOf).run();
}

} // namespace schedc
