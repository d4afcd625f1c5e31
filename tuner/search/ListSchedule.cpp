#include "tuner/search/ListSchedule.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

namespace schedc::search {

Order arrivalOrder(const Shape &shape) {
  Order order(shape.microbatches / shape.slices);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

ListScheduler::ListScheduler(const SearchSpace &space)
    : space(space), graph(space.graph), slices(space.shape.slices), ranks(space.shape.ranks),
      agenda(space.shape.ranks), rows(space.shape.ranks) {
  for (int stage = 0; stage < space.shape.stages(); ++stage) {
    for (const Copy &copy : space.shape.copiesOf(stage)) {
      Chunk &chunk = ranks[copy.rank].chunks.emplace_back(Chunk{stage, copy});
      for (int first = copy.begin; first < copy.end; first += slices)
        chunk.largest = std::max(chunk.largest, sequenceSize(stage, first));
    }
  }
}

/// It stops short of overflowing, at more than any room.
Units ListScheduler::sequenceSize(int stage, int first) const {
  constexpr Units most = std::numeric_limits<Units>::max() / 256;
  Units size = 0;
  for (int piece = 0; piece < slices; ++piece)
    size = std::min(most,
                    size + graph.sizeOf(Value::Activation, {stage, Pass::Forward, first + piece}));
  return size;
}

double ListScheduler::run(const Policy &policy, const Order &order) {
  reset(order);
  follow(policy);
  for (int rank = 0; rank < std::ssize(ranks); ++rank)
    plan(rank);
  while (!agenda.isEmpty())
    runNext(agenda.next());

  double value = 0;
  for (const Rank &rank : ranks) {
    if (llvm::any_of(rank.chunks, [](const Chunk &own) { return own.backwards < own.size(); }))
      return Costs::unlimited;
    value = std::max(value, rank.lanes.now() - rank.origin);
  }
  return value;
}

void ListScheduler::reset(const Order &order) {
  arrivals = graph.atStart;
  for (auto &&[rank, room, row] : llvm::zip(ranks, space.room, rows)) {
    row.clear();
    rank.lanes = {};
    rank.free = rank.unpromised = room;
    for (Chunk &chunk : rank.chunks) {
      chunk.forwardOrder.clear();
      chunk.backwardOrder.clear();
      chunk.split.clear();
      chunk.forwards = chunk.backwards = chunk.weights = 0;
      chunk.held = 0;
      rank.unpromised -= chunk.promised();
      for (const int sequence : order) {
        const int first = sequence * slices;
        if (first < chunk.copy.begin || first >= chunk.copy.end)
          continue;
        for (int piece = 0; piece < slices; ++piece) {
          chunk.forwardOrder.push_back(first + piece);
          chunk.backwardOrder.push_back(first + slices - 1 - piece);
        }
      }
    }
  }
}

/// Gives each trait its range. The cubes make small values likely, and large ones possible.
void ListScheduler::follow(const Policy &policy) {
  constexpr double strictFrom = 0.6;
  const auto cubed = [](double value) { return value * value * value; };
  const double fullDepth = space.depth();
  const double period = space.shortestPeriod();
  // Unequal microbatches need more in flight, since many small ones must cover for a large one.
  const double depth = fullDepth * policy.between(Trait::Depth, 0.6, graph.areAlike ? 1.4 : 4);
  const double lastDepth = slices + fullDepth * cubed(policy[Trait::LastDepth]);
  const double bias = 2 * space.trip * cubed(policy.between(Trait::BackwardBias, -1, 1));
  const double wholeness = std::clamp(policy.between(Trait::Wholeness, -0.2, 1.3), 0.0, 1.0);
  // In the lower half, microbatches enter as fast as they can.
  const double pace = policy[Trait::Pace] <= 0.5 ? 0 : policy.between(Trait::Pace, 0.5, 1.3);
  seniority = period * std::pow(4, policy.between(Trait::Seniority, -1, 1));
  patience = policy[Trait::Patience];
  // Equal microbatches fall into that rhythm by themselves.
  isStrict = !graph.areAlike && policy[Trait::Strictness] > strictFrom;
  for (Rank &rank : ranks) {
    for (Chunk &chunk : rank.chunks) {
      const StageSketch &sketch = space.stages[chunk.stage];
      const double taken = static_cast<double>(chunk.size()) / space.shape.microbatches;
      // A stage holds microbatches in proportion to how long each stays.
      const double share = space.trip > 0 ? sketch.stay / space.trip : 1;
      const double headstart = space.headstartOf(chunk.stage, policy);
      chunk.mostInFlight = static_cast<int>(lastDepth + (depth * share + 2 * headstart) * taken);
      chunk.forwardDue = sketch.forwardStart - headstart * seniority;
      chunk.backwardDue = sketch.backwardStart - bias + headstart * seniority;
      const double whole = sketch.favoursWhole ? wholeness : 0;
      chunk.wholeFrom = static_cast<int>((1 - whole) * chunk.size() / 2);
      chunk.wholeUntil = chunk.wholeFrom + static_cast<int>(whole * chunk.size());
      if (pace > 0 && space.shape.takesData(chunk.stage))
        for (const auto &[place, microbatch] : llvm::enumerate(chunk.forwardOrder))
          arrivals[graph.portOf({chunk.stage, Pass::Forward, microbatch})].time =
              static_cast<double>(place) * pace * period / taken;
    }
  }
}

/// An empty chunk always may, and so may a sequence that has begun.
inline bool ListScheduler::mayEnter(const Rank &rank, const Chunk &chunk) const {
  const int inFlight = chunk.forwards - chunk.backwards;
  if (inFlight == 0 || (slices > 1 && chunk.forwards % slices != 0))
    return true;
  const Units size = sequenceSize(chunk.stage, chunk.forwardOrder[chunk.forwards]);
  return inFlight < chunk.mostInFlight &&
         chunk.held + size - chunk.promised() <= std::max<Units>(rank.unpromised, 0);
}

/// Decides what the rank with this index runs next and when, as things stand.
inline void ListScheduler::plan(int index) {
  Rank &rank = ranks[index];
  const double now = rank.lanes.now();
  std::pair best(Agenda::never, Agenda::never); // The start, then when it is due.
  const auto consider = [&](Chunk &chunk, Action action, double due) {
    const Arrival &arrival = arrivals[graph.portOf(action)];
    const std::pair key(std::max(now, arrival.time), due);
    if (arrival.missing == 0 && key < best) {
      best = key;
      rank.nextChunk = &chunk;
      rank.next = graph.nodeOf(action);
    }
  };
  Chunk *mostPending = nullptr;
  for (Chunk &chunk : rank.chunks) {
    const bool wantsMore = chunk.forwards < chunk.size() && mayEnter(rank, chunk);
    if (wantsMore)
      consider(chunk, {chunk.stage, Pass::Forward, chunk.forwardOrder[chunk.forwards]},
               chunk.forwardDue + chunk.forwards * seniority);
    if (!(isStrict && wantsMore) &&
        chunk.backwards < chunk.forwards - (slices > 1 ? chunk.forwards % slices : 0)) {
      const Action input(chunk.stage, Pass::Input, chunk.backwardOrder[chunk.backwards]);
      const bool isWhole =
          !space.maySplit() ||
          (chunk.backwards >= chunk.wholeFrom && chunk.backwards < chunk.wholeUntil) ||
          graph.nodeOf(input).memory > rank.free;
      consider(chunk, isWhole ? input.as(Pass::Backward) : input,
               chunk.backwardDue + chunk.backwards * seniority);
    }
    if (chunk.pending() > (mostPending ? mostPending->pending() : 0))
      mostPending = &chunk;
  }

  const bool isBlocked = best.first == Agenda::never || rank.next.memory > rank.free;
  rank.turn = rank.nextStart = isBlocked ? Agenda::never : best.first;
  if (mostPending) {
    const Action weight(mostPending->stage, Pass::Weight, mostPending->split[mostPending->weights]);
    // Deciding late lets it see the arrivals that it would delay.
    if (const double late = now + patience * graph.timeOf(weight); rank.nextStart > late) {
      rank.nextChunk = mostPending;
      rank.next = graph.nodeOf(weight);
      rank.nextStart = now;
      rank.turn = late;
    }
  }
  agenda.set(index, rank.turn);
}

inline void ListScheduler::runNext(int index) {
  Rank &rank = ranks[index];
  Chunk &chunk = *rank.nextChunk;
  const Node &node = rank.next;
  const Action action = node.action;
  const Interval time = rank.lanes.run(node.lane, rank.nextStart, node.time);
  if (rows[index].empty() && space.problem.objective == Objective::Span)
    rank.origin = time.start;
  rows[index].push_back(action);
  rank.free -= node.memory;

  rank.unpromised += chunk.promised();
  if (action.pass == Pass::Forward) {
    if (slices == 1 || chunk.forwards % slices == 0)
      chunk.held += sequenceSize(chunk.stage, action.microbatch);
    ++chunk.forwards;
  } else if (action.pass == Pass::Weight) {
    ++chunk.weights;
  } else {
    chunk.held -= graph.sizeOf(Value::Activation, action);
    ++chunk.backwards;
    if (action.pass == Pass::Input)
      chunk.split.push_back(action.microbatch);
  }
  rank.unpromised -= chunk.promised();

  for (const Output &output : graph.outputsOf(node.port)) {
    Arrival &arrival = arrivals[output.port];
    --arrival.missing;
    if (output.destination == none)
      continue;
    Rank &receiver = ranks[output.destination];
    arrival.time = std::max(arrival.time, graph.send(output, time.end, rank.lanes, receiver.lanes));
    if (arrival.time <= receiver.turn)
      plan(output.destination);
  }
  plan(index);
}

} // namespace schedc::search
