// What an action means when its microbatch is left out.
#pragma once

#include "compiler/Schedule.h"
#include "compiler/Tables.h"

namespace schedc::dsl {

/// Follows the actions of one rank after another, in the order in which they are written.
class NextMicrobatch {
public:
  /// It refers to `shape`.
  explicit NextMicrobatch(const Shape &shape);

  void beginRank(int rank, llvm::ArrayRef<int> stages);
  void record(Action action);

  /// Nothing if every microbatch of the chunk has had `pass`. Where the rule of the verb finds no
  /// microbatch, as for a W before any I, it takes the next without the verb. The verifier then
  /// says what is wrong with that.
  std::optional<Action> of(int stage, Pass pass);
  /// The W of the rank's oldest I that is still without one, of any chunk.
  std::optional<Action> weightOfAnyChunk() { return oldestWithout(rankInputs, Pass::Weight); }

  /// R and L serve the backward that comes first, which is known only once the row is complete.
  static bool looksAhead(Pass pass) { return pass == Pass::Recompute || pass == Pass::Load; }
  /// Fills in each R and L of `row` whose microbatch is `none`. `row` is as it was written, and
  /// `order` has the index at which each step will run. Returns a step that is left with none.
  const Step *resolveLookAheads(llvm::MutableArrayRef<Step> row, llvm::ArrayRef<int> order);

private:
  /// Actions in the order written. Those before `oldest` have had the action that follows them.
  struct Queue {
    std::vector<Action> actions;
    size_t oldest = 0;
  };

  struct Chunk {
    Copy takes = {};
    /// By role: how many of the microbatches that it takes, in their turn, have had it.
    std::array<int, roleCount> done = {};
    std::optional<int> latestForward = {};
    Queue inputs = {};
    Queue offloads = {};
  };

  bool isWritten(Action action) const { return written[action] != 0; }
  std::optional<Action> oldestWithout(Queue &queue, Pass pass) const;
  std::optional<Action> nextInTurn(int stage, Pass pass);

  const Shape &shape;
  ActionTable<uint8_t> written;
  /// By stage, for the present rank.
  std::vector<Chunk> chunks;
  Queue rankInputs;
};

} // namespace schedc::dsl
