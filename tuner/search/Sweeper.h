// Local search that weighs each move in constant time.
//
// Every action has a tail: the longest path from its start to the end of the step. A sweep
// simulates the draft once, so it knows when each action can start. Start plus tail is the longest
// path through the next few actions of a row, in any order. So every action of a sweep can try a
// move, and nothing is simulated again. Afterwards one pass in reverse renews the tails.
// docs/tuning.md has an example.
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
  /// passes the room.
  double value() const { return objective; }
  /// Requires a finite value, and keeps it so.
  void sweep(Heat heat, Random &random);
  void copyTo(Draft &draft) const;
  /// For each row, when each action runs. Requires a finite value.
  std::vector<std::vector<Interval>> times();

private:
  /// The longest paths to the finish from a place in a row: from when the row goes on there, and
  /// from when the copy lane is free.
  struct Tails {
    double row = 0;
    double copy = -Costs::unlimited;
  };

  struct Entry : Node {
    /// The longest path from its end to the finish, by way of another lane.
    double afterEnd = 0;
    Tails tails = {};
  };

  /// The next few entries of a row, in some order.
  using Window = llvm::SmallVector<Entry, 10>;

  struct Row {
    /// Two stacks. A simulation moves the entries from `toDo` to `done`, and renewing the tails
    /// moves them back. The bottom of `toDo` stands for the finish.
    std::vector<Entry> toDo;
    std::vector<Entry> done;
    Lanes lanes;
    Units free = 0;
    Units freeOnHost = 0;
    /// The objective counts from here: zero, or for the span the start of the row's first action.
    double origin = 0;
    /// The longest path from when its link is free.
    double linkTail = 0;

    /// The entry that is `ahead` places after the next.
    Entry &at(int ahead) { return toDo[toDo.size() - 1 - ahead]; }
    int left() const { return static_cast<int>(toDo.size()) - 1; }
  };

  // In Sweeper.cpp.
  template <typename Before, typename After> void simulate(Before before, After after);
  void settle();
  void plan(int rank);
  Interval runNext(int rank);
  void renewTails();
  double objectiveWithCollectives() const;
  static Tails tailsOf(const Entry &entry, Tails next);

  // In Moves.h.
  void tryAMove(Row &row, double temperature, Random &random);
  void tryToPull(Row &row, int skipped, int pulled, double allowance);
  bool mayOvertake(const Entry &later, const Entry &earlier) const;
  bool hasInputs(const Entry &entry, llvm::ArrayRef<Entry> before) const;
  void tryToJoin(Row &row, double allowance);
  void tryToSplit(Row &row, int deferral, double allowance);
  bool postponeDrops(const Row &row, Window &window) const;
  bool fits(const Row &row, const Window &window) const;
  bool replaceIfShort(Row &row, int count, Window &window, double allowance);

  const SearchSpace &space;
  const ActionGraph &graph;
  std::vector<Row> rows;
  Agenda agenda;
  /// By port.
  std::vector<Arrival> arrivals;
  std::vector<double> tails;
  /// The rank of each entry that the last simulation ran, in that order.
  std::vector<int> turns;
  bool hasCopies = false;
  bool hasOverflowed = false;
  double objective = 0;
  /// The longest path, and the length up to which paths count as equally good.
  double length = 0;
  double harmless = 0;
};

inline Sweeper::Tails Sweeper::tailsOf(const Entry &entry, Tails next) {
  if (entry.lane != Lane::Copy)
    return {entry.time + std::max(next.row, entry.afterEnd), next.copy};
  const double own = entry.time + std::max(next.copy, entry.afterEnd);
  return {std::max(next.row, own), own};
}

} // namespace schedc::search
