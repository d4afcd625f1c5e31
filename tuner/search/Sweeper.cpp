#include "tuner/search/Sweeper.h"

#include "compiler/lowering/Lower.h"
#include "tuner/search/Moves.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {

Sweeper::Sweeper(const SearchSpace &space, const Draft &draft)
    : space(space), graph(space.graph), rows(draft.size()), agenda(draft.size()),
      tails(graph.atStart.size()) {
  for (auto &&[row, nodes] : llvm::zip(rows, graph.nodesOf(draft))) {
    row.toDo.reserve(nodes.size() + 1);
    row.done.reserve(nodes.size());
    row.toDo.push_back(
        {{.action = {}, .port = none, .lane = {}, .hostCopies = 0, .time = 0, .memory = 0}});
    for (const Node &node : llvm::reverse(nodes)) {
      row.toDo.push_back({node});
      hasCopies = hasCopies || node.lane == Lane::Copy;
    }
  }
  settle();
}

void Sweeper::sweep(Heat heat, Random &random) {
  harmless = length - heat.margin;
  simulate([&](Row &row) { tryAMove(row, heat.temperature, random); }, [](int, Interval) {});
  // A move changes when an action ends, and so its place in the queue for a link.
  if (graph.hasQueues)
    settle();
}

void Sweeper::settle() {
  simulate([](Row &) {}, [](int, Interval) {});
}

void Sweeper::copyTo(Draft &draft) const {
  draft.resize(rows.size());
  for (auto &&[actions, row] : llvm::zip(draft, rows)) {
    actions.resize(row.left());
    std::transform(row.toDo.rbegin(), row.toDo.rend() - 1, actions.begin(),
                   [](const Entry &entry) { return entry.action; });
  }
}

std::vector<std::vector<Interval>> Sweeper::times() {
  std::vector<std::vector<Interval>> result(rows.size());
  simulate([](Row &) {}, [&](int rank, Interval time) { result[rank].push_back(time); });
  return result;
}

/// Entries take their turns in the order in which their rows go on, as in the simulator. By then
/// every entry that could gain from overtaking one has its inputs.
template <typename Before, typename After> void Sweeper::simulate(Before before, After after) {
  arrivals = graph.atStart;
  turns.clear();
  for (int rank = 0; rank < std::ssize(rows); ++rank) {
    Row &row = rows[rank];
    row.lanes = {};
    row.free = space.room[rank];
    row.freeOnHost = space.hostRoom;
    plan(rank);
  }
  const bool isSpan = space.problem.objective == Objective::Span;
  while (!agenda.isEmpty() && !hasOverflowed) {
    const int rank = turns.emplace_back(agenda.next());
    Row &row = rows[rank];
    before(row);
    const Interval time = runNext(rank);
    if (isSpan && row.done.size() == 1)
      row.origin = time.start;
    after(rank, time);
  }

  if (hasOverflowed || llvm::any_of(rows, [](const Row &row) { return row.left() > 0; })) {
    objective = Costs::unlimited;
    return;
  }
  objective = 0;
  for (const Row &row : rows)
    objective = std::max(objective, row.lanes.now() - row.origin);
  renewTails();
  if (collectivesCostedIn(space.problem.costs) != Collectives{})
    objective = objectiveWithCollectives();
}

inline void Sweeper::plan(int rank) {
  Row &row = rows[rank];
  const Entry &next = row.at(0);
  if (next.port == none || arrivals[next.port].missing > 0)
    return agenda.set(rank, Agenda::never);
  Lanes after = row.lanes;
  after.run(next.lane, arrivals[next.port].time, next.time);
  agenda.set(rank, after.now());
}

inline Interval Sweeper::runNext(int rank) {
  Row &row = rows[rank];
  const Entry &entry = row.done.emplace_back(row.at(0));
  row.toDo.pop_back();
  const Interval time = row.lanes.run(entry.lane, arrivals[entry.port].time, entry.time);
  row.free -= entry.memory;
  if (entry.hostCopies != 0)
    row.freeOnHost -= entry.hostCopies * graph.hostSizeOf(entry.action);
  hasOverflowed = row.free < 0 || row.freeOnHost < 0;

  if (entry.lane != Lane::Compute) // The rest of its recipe waits for it.
    for (const Flow flow : {Flow::None, Flow::Backward})
      arrivals[portOf(entry.task(), flow)].time =
          std::max(arrivals[portOf(entry.task(), flow)].time, time.end);
  for (const Output &output : graph.outputsOf(entry.port)) {
    Arrival &arrival = arrivals[output.port];
    --arrival.missing;
    if (output.destination == none) // The order of the row sees to the rest.
      continue;
    Row &receiver = rows[output.destination];
    arrival.time = std::max(arrival.time, graph.send(output, time.end, row.lanes, receiver.lanes));
    if (receiver.at(0).port == output.port)
      plan(output.destination);
  }
  plan(rank);
  return time;
}

/// The finish lies `origin` sooner after a row that starts later.
void Sweeper::renewTails() {
  const double lastOrigin = std::ranges::max_element(rows, {}, &Row::origin)->origin;
  length = objective + lastOrigin;
  for (Row &row : rows) {
    row.at(0).tails.row = lastOrigin - row.origin;
    row.linkTail = 0;
  }
  for (const int rank : llvm::reverse(turns)) {
    Row &row = rows[rank];
    const Tails next = row.at(0).tails;
    Entry &entry = row.toDo.emplace_back(row.done.back());
    row.done.pop_back();
    // That of the next action in its recipe.
    double &recipeTail = tails[portOf(entry.task(), Flow::None)];
    entry.afterEnd = entry.lane == Lane::Compute ? 0 : recipeTail;
    for (const Output &output : llvm::reverse(graph.outputsOf(entry.port))) {
      if (output.destination == none)
        continue;
      double tail = graph.latency + tails[output.port];
      if (graph.hasQueues) {
        double &otherLink = rows[output.destination].linkTail;
        tail = output.transfer + std::max({tail, row.linkTail, otherLink});
        row.linkTail = otherLink = tail;
      }
      entry.afterEnd = std::max(entry.afterEnd, tail);
    }
    entry.tails = tailsOf(entry, next);
    recipeTail = tails[entry.port] = entry.tails.row;
  }
}

/// Where gathers and reduces stand follows from a whole row, so the moves do not see them.
double Sweeper::objectiveWithCollectives() const {
  Draft draft;
  copyTo(draft);
  const Source source(orAbandon(verifySchedule(scheduleOf(draft, space.shape))));
  return space.problem.valueOf(figuresOf(orAbandon(timelineOf(source, space.problem.costs))));
}

} // namespace schedc::search
