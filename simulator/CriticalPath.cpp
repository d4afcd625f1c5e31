#include "simulator/CriticalPath.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

struct Node {
  const Step *step = nullptr;
  const Node *previous = nullptr;
  const Node *next = nullptr;
  Interval time;
  double receivedAt = -1;
};

} // namespace

std::vector<Action> criticalPath(const Timeline &timeline) {
  const Shape &shape = timeline.program.shape;
  ActionTable<Node> nodes(shape, {});
  const Node *last = nullptr;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    Node *previous = nullptr;
    for (const auto &[each, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
      Node &node = nodes[each.action()];
      if (each.op == Op::Receive)
        node.receivedAt = time.end;
      if (each.op != Op::Compute)
        continue;
      node = {&each.step, previous, nullptr, time, node.receivedAt};
      if (previous)
        previous->next = &node;
      previous = &node;
      if (!last || time.end >= last->time.end)
        last = &node;
    }
  }

  std::vector<Action> path;
  while (last) {
    // Of an overlapped cell, the half that matters is the one whose input came later.
    const Node *first = last->previous && last->previous->step->joinsNext ? last->previous : last;
    const Node *waiter = first->receivedAt > last->receivedAt ? first : last;
    path.push_back(waiter->step->action);
    const bool wasIdle = !first->previous || first->previous->time.end < first->time.start;
    last = wasIdle && waiter->receivedAt >= 0 ? &nodes[onward(waiter->step->action, -1)]
                                              : first->previous;
    if (last && last->step->joinsNext)
      last = last->next;
  }
  std::ranges::reverse(path);
  return path;
}

} // namespace schedc
