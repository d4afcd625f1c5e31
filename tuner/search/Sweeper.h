// Local search that weighs each move in constant time.
//
// A sweep simulates the draft once, forwards and backwards in time by turns. The sweep before has
// left on every cell the longest path from there to the finish, and this one knows the longest
// path up to there. Their sum is the critical path through the next few cells of a row, in any
// order, so every cell of a sweep can try a move without simulating anything again.
#pragma once

#include "tuner/search/Agenda.h"
#include "tuner/search/Random.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

struct Heat {
  /// A move that lengthens the path through its cells by this much is taken about one time in e.
  double temperature = 0;
  /// Paths that are this much shorter than the longest may grow freely.
  double margin = 0;
};

class Sweeper {
public:
  /// `draft` is sound and fits the search's room. It stays so.
  Sweeper(const SearchSpace &space, const Draft &draft);

  void sweep(Heat heat, Random &random);
  /// The objective, as the search sees it.
  double value() const { return length - space.headStart; }
  void copyTo(Draft &draft) const;

private:
  struct Entry {
    Kind kind;
    /// Indices into `arrivals`.
    int input;
    int output;
    /// The longest path from its end to the finish, by way of its output.
    double afterOutput;
    /// The longest path from its start to the finish.
    double toFinish;
  };

  struct Row {
    /// Two stacks, whose bottom entries stand for the finish. A sweep moves the cells from `toDo`
    /// to `done`, which reverses them. The next sweep runs the other way in time, so it swaps the
    /// two.
    std::vector<Entry> toDo;
    std::vector<Entry> done;
    double now = 0;
    double linkFreeAt = 0;
    Units free = 0;
  };

  template <typename Move> void simulate(Move move);
  void plan(int rank);
  void runNext(int rank);
  void tryToPull(Row &row, int skipped, int pulled, double allowance);
  void tryToJoin(Row &row, double allowance);
  void tryToSplit(Row &row, int deferral, double allowance);
  void replaceIfShort(Row &row, int count, llvm::ArrayRef<Entry> cells, double allowance);

  const SearchSpace &space;
  const Effect *effects = nullptr;
  /// Of the sweep in hand, or the last.
  bool isMirrored = true;
  double length = 0;
  /// Paths no longer than this count as equally good.
  double harmless = 0;
  std::vector<Row> rows;
  /// For each stage, the I passes that wait for their W; or, mirrored, the reverse.
  std::vector<int> pending;
  /// When each tensor is there in this sweep, or `never` if it has not been made yet.
  std::vector<double> arrivals;
  Agenda agenda;
};

} // namespace schedc::search
