// Local search that weighs each move in constant time.
//
// A sweep simulates the draft twice: with time running backwards, and then forwards. Each pass
// leaves on every action the longest path that leads to it. For the next pass, which comes from the
// other side, that is the longest path from the action to the finish: its tail. Start plus tail is
// the longest path through the next few actions of a row, in any order. So every action of a pass
// can try a move, and nothing is simulated again. docs/tuner.md has an example.
#pragma once

#include "tuner/search/Agenda.h"
#include "tuner/search/Random.h"
#include "tuner/search/SearchSpace.h"

#include "llvm/ADT/SmallVector.h"

namespace schedc::search {

struct Heat {
  /// A move that lengthens the path through its actions by this much is taken one time in e.
  double temperature = 0;
  /// Paths that are this much shorter than the longest may grow freely.
  double margin = 0;
};

class Sweeper {
public:
  /// Every task has a whole recipe in `draft`, in the right order.
  Sweeper(const SearchSpace &space, const Draft &draft);

  /// The objective, just as the simulator has it. It is infinite if the draft has a deadlock, or
  /// passes the room. The other methods require a finite value, and keep it so.
  double value() const { return objective; }
  void sweep(Heat heat, Random &random);
  void copyTo(Draft &draft) const;
  /// For each row, when each action runs, without the middles of recipes.
  std::vector<std::vector<Interval>> plainTimes() const;

private:
  enum Direction : int8_t { Backwards = -1, Forwards = 1 };
  static constexpr Direction oppositeOf(Direction way) { return Direction(-way); }

  /// The longest paths from one end of the step to a place in a row, by the lane that they end on.
  struct Paths {
    double row;
    double copy;
  };

  struct Entry : Node {
    /// From the last pass: when its inputs came, and where the row stood after it.
    double arrival;
    Paths tails;
  };

  /// The next few entries of a row, in some order.
  using Window = llvm::SmallVector<Entry, 10>;

  struct Row {
    /// Two stacks, whose bottom entries stand for the finish. A pass moves the entries from `toDo`
    /// to `done`, which reverses them. The next pass runs the other way, so it swaps the two.
    std::vector<Entry> toDo;
    std::vector<Entry> done;
    Lanes lanes;
    Units free = 0;
    Units freeOnHost = 0;
    /// The objective counts from here: zero, or for the span the start of the row's first action.
    double origin = 0;

    /// The entry that is `ahead` places after the next.
    Entry &at(int ahead) { return toDo.end()[-1 - ahead]; }
    const Entry &at(int ahead) const { return toDo.end()[-1 - ahead]; }
    int left() const { return static_cast<int>(toDo.size()) - 1; }
  };

  template <Direction way> const Wiring &wiring() const {
    return way == Forwards ? graph : graph.mirrored;
  }
  static Paths pathsOf(const Lanes &lanes) { return {lanes.now(), lanes.now(Lane::Copy)}; }
  template <Direction way> static Interval run(Lanes &lanes, const Node &node, double readyAt);

  // In Sweeper.cpp.
  bool fitsThroughout(llvm::ArrayRef<Node> row, Units room) const;
  template <Direction way, typename Move> void simulate(Move move);
  /// GCC drops the call of a function that only prefetches, unless it is inlined first.
  template <Direction way> [[gnu::always_inline]] void prefetch(const Row &row) const;
  template <Direction way> void plan(int rank);
  template <Direction way> void runNext(int rank);
  void settle();
  void takeValue();
  double objectiveWithCollectives() const;

  // In Moves.h.
  template <Direction way> void tryAMove(Row &row, double temperature, Random &random);
  template <Direction way> void tryToPull(Row &row, int skipped, int pulled, double allowance);
  bool mayOvertake(const Entry &later, const Entry &earlier) const;
  template <Direction way> bool hasInputs(const Row &row, int index, int first) const;
  template <Direction way> bool postponeDrops(Units free, Window &window) const;
  Entry recast(const Entry &entry, Pass pass) const;
  void tryToJoin(Row &row, double allowance);
  void tryToSplit(Row &row, int deferral, double allowance);
  template <Direction way> bool takeMemory(const Node &node, Units &free, Units &freeOnHost) const;
  template <Direction way>
  bool replaceIfShort(Row &row, int count, Window &window, double allowance);

  const SearchSpace &space;
  const ActionGraph &graph;
  std::vector<Row> rows;
  Agenda agenda;
  /// By port.
  std::vector<Arrival> arrivals;
  bool hasCopies = false;
  double objective = Costs::unlimited;
  /// With time running backwards, a row begins as much late as its origin lies before this one.
  double lastOrigin = 0;
  /// The longest path, and the length up to which paths count as equally good.
  double length = 0;
  double harmless = 0;
};

/// A copy waits for the row, and lets it go on. Backwards in time, the row waits for the copy.
template <Sweeper::Direction way>
Interval Sweeper::run(Lanes &lanes, const Node &node, double readyAt) {
  if (node.lane == Lane::Compute) [[likely]]
    return lanes.run(Lane::Compute, readyAt, node.time);
  if (way == Forwards)
    return lanes.run(Lane::Copy, readyAt, node.time);
  const double start = std::max(lanes.now(Lane::Copy), readyAt);
  for (const Lane lane : {Lane::Copy, Lane::Compute})
    lanes.holdUntil(lane, start + node.time);
  return {start, start + node.time};
}

/// Returns whether there was room.
template <Sweeper::Direction way>
bool Sweeper::takeMemory(const Node &node, Units &free, Units &freeOnHost) const {
  free -= way * node.memory;
  if (node.hostCopies != 0) [[unlikely]]
    freeOnHost -= way * node.hostCopies * graph.hostSizeOf(node.action);
  return (free | freeOnHost) >= 0;
}

} // namespace schedc::search
