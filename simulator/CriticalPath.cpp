#include "simulator/CriticalPath.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

struct Node {
  const Step *step = nullptr;
  Interval time;
  /// The action before it on the compute lane.
  const Node *previous = nullptr;
  /// For a copy: the one before it on the copy lane.
  const Node *previousCopy = nullptr;
  /// For the first half of an overlapped cell: the second.
  const Node *partner = nullptr;

  bool follows(const Node *other) const { return other && other->time.end >= time.start; }
};

/// Returns the action that ends last.
const Node *linkNodes(const Timeline &timeline, ActionTable<Node> &nodes) {
  const Node *last = nullptr;
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    Node *previous = nullptr;
    const Node *previousCopy = nullptr;
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      if (instruction.op != Op::Compute)
        continue;
      Node &node = nodes[instruction.action()] = {&instruction.step, time, previous};
      if (instruction.lane() == Lane::Copy) {
        node.previousCopy = std::exchange(previousCopy, &node);
        continue;
      }
      if (previous && previous->step->joinsNext)
        previous->partner = &node;
      previous = &node;
      if (!last || time.end >= last->time.end)
        last = &node;
    }
  }
  return last;
}

} // namespace

ActionTable<std::optional<Arrival>> latestArrivals(const Timeline &timeline) {
  ActionTable<std::optional<Arrival>> arrivals(timeline.program.shape, std::nullopt);
  const auto add = [&](Action reader, Arrival arrival) {
    std::optional<Arrival> &latest = arrivals[reader];
    if (!latest || arrival.time > latest->time)
      latest = arrival;
  };
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      const Action action = instruction.action();
      if (instruction.op == Op::Receive)
        add(action, {instruction.message().producer, time.end});
      if (instruction.lane() != Lane::Copy)
        continue;
      for (const Verb &verb : verbs)
        if (llvm::is_contained(verb.follows, action.verb().letter))
          add(action.as(knownPass(verb.letter)), {action, time.end});
    }
  }
  return arrivals;
}

std::vector<Action> criticalPath(const Timeline &timeline) {
  const ActionTable<std::optional<Arrival>> arrivals = latestArrivals(timeline);
  const auto arrivedAt = [&](const Node *node) {
    const std::optional<Arrival> &arrival = arrivals[node->step->action];
    return arrival ? arrival->time : -1;
  };
  ActionTable<Node> nodes(timeline.program.shape, {});
  std::vector<Action> path;
  for (const Node *last = linkNodes(timeline, nodes); last;) {
    // Of an overlapped cell, the half that matters is the one whose input came later.
    const Node *first = last->previous && last->previous->partner == last ? last->previous : last;
    const Node *waiter = arrivedAt(first) > arrivedAt(last) ? first : last;
    path.push_back(waiter->step->action);
    const std::optional<Arrival> &arrival = arrivals[waiter->step->action];
    if (!first->follows(first->previous) && first->follows(first->previousCopy))
      last = first->previousCopy;
    else if (!first->follows(first->previous) && arrival)
      last = &nodes[arrival->maker];
    else
      last = first->previous;
    if (last && last->partner)
      last = last->partner;
  }
  std::ranges::reverse(path);
  return path;
}

} // namespace schedc
