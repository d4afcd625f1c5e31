#include "tuner/search/Sweeper.h"

#include "compiler/lowering/Lower.h"
#include "tuner/search/Moves.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

constexpr Node finish = {
    .action = {}, .port = none, .lane = Lane::Compute, .hostCopies = 0, .time = 0, .memory = 0};

} // namespace

Sweeper::Sweeper(const SearchSpace &space, const Draft &draft)
    : space(space), graph(space.graph), rows(draft.size()), agenda(draft.size()) {
  for (auto &&[row, nodes, room] : llvm::zip(rows, graph.nodesOf(draft), space.room)) {
    if (!fitsThroughout(nodes, room))
      return;
    row.toDo.reserve(nodes.size() + 1);
    row.done.reserve(nodes.size() + 1);
    row.done.push_back({finish, 0, {}});
    for (const Node &node : nodes) {
      row.done.push_back({node, 0, {}});
      hasCopies = hasCopies || node.lane == Lane::Copy;
    }
  }
  settle();
  if (llvm::all_of(rows, [](const Row &row) { return row.left() == 0; }))
    takeValue();
}

bool Sweeper::fitsThroughout(llvm::ArrayRef<Node> row, Units room) const {
  Units freeOnHost = space.hostRoom;
  return llvm::all_of(
      row, [&](const Node &node) { return takeMemory<Forwards>(node, room, freeOnHost); });
}

[[gnu::flatten]] void Sweeper::sweep(Heat heat, Random &random) {
  harmless = length - heat.margin;
  simulate<Backwards>([&](Row &row) { tryAMove<Backwards>(row, heat.temperature, random); });
  simulate<Forwards>([&](Row &row) { tryAMove<Forwards>(row, heat.temperature, random); });
  // A move changes when an action ends, and so its place in the queue for a link.
  if (graph.hasQueues)
    settle();
  takeValue();
}

/// A pass forwards after another, with no moves.
[[gnu::flatten]] void Sweeper::settle() {
  for (Row &row : rows)
    std::reverse(row.done.begin() + 1, row.done.end());
  simulate<Forwards>([](Row &) {});
}

void Sweeper::takeValue() {
  objective = lastOrigin = 0;
  for (Row &row : rows) {
    if (space.problem.objective == Objective::Span && row.done.size() > 1)
      row.origin = row.done[1].arrival;
    lastOrigin = std::max(lastOrigin, row.origin);
    objective = std::max(objective, row.lanes.now() - row.origin);
  }
  length = objective + lastOrigin;
  if (collectivesCostedIn(space.problem.costs) != Collectives{})
    objective = objectiveWithCollectives();
}

/// Where gathers and reduces stand follows from a whole row, so the moves do not see them.
double Sweeper::objectiveWithCollectives() const {
  Draft draft;
  copyTo(draft);
  const Source source(orAbandon(verifySchedule(scheduleOf(draft, space.shape))));
  return space.problem.valueOf(figuresOf(orAbandon(timelineOf(source, space.problem.costs))));
}

void Sweeper::copyTo(Draft &draft) const {
  draft.resize(rows.size());
  for (auto &&[actions, row] : llvm::zip(draft, rows)) {
    actions.resize(row.done.size() - 1);
    llvm::transform(llvm::drop_begin(row.done), actions.begin(),
                    [](const Entry &entry) { return entry.action; });
  }
}

std::vector<std::vector<Interval>> Sweeper::plainTimes() const {
  std::vector<std::vector<Interval>> result(rows.size());
  for (auto &&[times, row] : llvm::zip(result, rows))
    for (const Entry &entry : llvm::drop_begin(row.done))
      if (!isRecipeMiddle(entry.action.pass))
        times.push_back({entry.tails.row - entry.time, entry.tails.row});
  return result;
}

/// Entries take their turns in the order in which their rows go on, as in the simulator. By then
/// every entry that could gain from overtaking one has its inputs.
template <Sweeper::Direction way, typename Move> void Sweeper::simulate(Move move) {
  arrivals = wiring<way>().atStart;
  for (int rank = 0; rank < std::ssize(rows); ++rank) {
    Row &row = rows[rank];
    std::swap(row.toDo, row.done);
    row.lanes = {};
    if (way == Backwards)
      row.lanes.holdUntil(Lane::Compute, lastOrigin - row.origin);
    row.done.assign(1, {finish, 0, pathsOf(row.lanes)});
    row.free = space.room[rank];
    row.freeOnHost = space.hostRoom;
    plan<way>(rank);
  }
  while (!agenda.isEmpty()) {
    const int rank = agenda.next();
    prefetch<way>(rows[rank]);
    move(rows[rank]);
    runNext<way>(rank);
  }
}

/// Many rows are more streams through memory than the processor can follow by itself. Each fetch
/// looks less far ahead than the one that brings its address.
template <Sweeper::Direction way> inline void Sweeper::prefetch(const Row &row) const {
  constexpr int entriesAhead = 12;
  constexpr int portsAhead = 7;
  constexpr int outputsAhead = 3;
  constexpr int receiversAhead = 1;
  constexpr int placesAheadInDone = 2;
  if (row.left() <= entriesAhead)
    return;
  __builtin_prefetch(&row.at(entriesAhead));
  __builtin_prefetch(row.done.data() + row.done.size() + placesAheadInDone);
  const Port port = row.at(portsAhead).port;
  __builtin_prefetch(&arrivals[port]);
  __builtin_prefetch(&wiring<way>().firstOutputs[port]);
  __builtin_prefetch(wiring<way>().outputsOf(row.at(outputsAhead).port).data());
  for (const Output &output : wiring<way>().outputsOf(row.at(receiversAhead).port))
    __builtin_prefetch(&arrivals[output.port]);
}

template <Sweeper::Direction way> inline void Sweeper::plan(int rank) {
  Row &row = rows[rank];
  const Entry &next = row.at(0);
  double turn = Agenda::never;
  if (next.port != none && arrivals[next.port].missing == 0) {
    Lanes after = row.lanes;
    run<way>(after, next, arrivals[next.port].time);
    turn = after.now();
  }
  agenda.set(rank, turn);
}

template <Sweeper::Direction way> inline void Sweeper::runNext(int rank) {
  Row &row = rows[rank];
  const Node &node = row.at(0);
  Entry &entry = row.done.emplace_back(row.at(0));
  entry.arrival = arrivals[node.port].time;
  const double end = run<way>(row.lanes, node, entry.arrival).end;
  entry.tails = pathsOf(row.lanes);
  takeMemory<way>(node, row.free, row.freeOnHost);

  // The order of the row does not see to what a copy needs, or to what needs a copy.
  if (hasCopies && (way == Backwards || node.lane == Lane::Copy)) {
    arrivals[portOf(node.task(), Flow::None)].time = end;
    if (double &backward = arrivals[portOf(node.task(), Flow::Backward)].time; way == Forwards)
      backward = std::max(backward, end);
  }
  const Port port = node.port;
  row.toDo.pop_back();
  for (const Output &output : wiring<way>().outputsOf(port)) {
    Arrival &arrival = arrivals[output.port];
    --arrival.missing;
    if (output.destination == none)
      continue;
    Row &receiver = rows[output.destination];
    arrival.time = std::max(arrival.time, graph.send(output, end, row.lanes, receiver.lanes));
    if (receiver.at(0).port == output.port)
      plan<way>(output.destination);
  }
  plan<way>(rank);
}

} // namespace schedc::search
