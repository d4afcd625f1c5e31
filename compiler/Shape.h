// The size of a pipeline, how its stages are joined, and where they live.
#pragma once

#include "compiler/Action.h"
#include "compiler/Diagnostic.h"

#include <array>
#include <vector>

namespace schedc {

/// Stands for a missing rank, index, slot or event.
inline constexpr int none = -1;

enum class Placement : uint8_t { Linear, V, Loop };
/// In the order of `Placement`, in which the tuner also prefers them when they tie.
inline constexpr std::array<llvm::StringRef, 3> placementNames = {"linear", "v", "loop"};

std::optional<Placement> placementNamed(llvm::StringRef name);

/// A rank that holds a stage, for the microbatches from `begin` up to `end`.
struct Copy {
  int rank;
  int begin;
  int end;

  bool operator==(const Copy &) const = default;
};

/// The first three members make a chain. `ShapeBuilder` fills in the others.
struct Shape {
  /// The stages at the other ends of a stage's edges, in rising order.
  struct Neighbours {
    std::vector<int> before;
    std::vector<int> after;
    /// The edges are numbered by their earlier stage, and then by their later one.
    int firstEdge = 0;

    bool operator==(const Neighbours &) const = default;
  };

  int ranks = 0;
  int microbatches = 0;
  /// Of a stage with copies, the rank that takes microbatch 0.
  std::vector<int> rankOfStage;
  /// For each stage, its copies in the order of their microbatches. Empty if no stage has two.
  std::vector<std::vector<Copy>> copies = {};
  /// For each stage. Empty for a chain.
  std::vector<Neighbours> graph = {};
  /// So many consecutive microbatches are the pieces of one sequence.
  int slices = 1;

  /// Requires sizes that `checkSize` accepts.
  static Shape placed(Placement placement, int ranks, int chunks, int microbatches);

  bool operator==(const Shape &) const = default;
  int stages() const { return static_cast<int>(rankOfStage.size()); }
  bool contains(Action action) const {
    return action.stage < stages() && action.microbatch < microbatches;
  }
  /// "4 ranks, 8 stages, 16 microbatches".
  std::string str() const;
  /// The same without the microbatches from `count` on.
  Shape truncated(int count) const;

  // Where stages live.

  int rankOf(Action action) const {
    return copies.empty() ? rankOfStage[action.stage] : rankOfCopy(action.stage, action.microbatch);
  }
  /// One copy that takes every microbatch, if the stage has no others.
  std::vector<Copy> copiesOf(int stage) const;
  bool holds(int rank, int stage) const;
  /// For each rank, its stages in rising order.
  std::vector<std::vector<int>> stagesByRank() const;

  // How they are joined.

  int edges() const;
  /// The number of the edge that `message` travels on, or `none` if there is no such edge.
  int edgeOf(Message message) const {
    const int from = message.earlierStage();
    const int to = message.laterStage();
    if (from < 0 || to >= stages())
      return none;
    if (graph.empty())
      return to == from + 1 ? from : none;
    return edgeBetween(from, to);
  }
  std::vector<int> stagesBefore(int stage) const;
  bool takesData(int stage) const {
    return graph.empty() ? stage == 0 : graph[stage].before.empty();
  }
  bool hasLoss(int stage) const {
    return graph.empty() ? stage == stages() - 1 : graph[stage].after.empty();
  }

  /// The ranks that hold a stage which takes data, or one which has a loss, in rising order.
  std::vector<int> ranksWithData() const;
  std::vector<int> ranksWithLoss() const;

  /// These call `visit` with each Message that `action` takes or gives, in the order of the stages
  /// at the other ends.
  template <typename Visit> void forEachInput(Action action, Visit visit) const {
    forEachNeighbour(action, /*isUpstream=*/true,
                     [&](Action own, Action other) { visit(Message{other, own}); });
  }
  template <typename Visit> void forEachOutput(Action action, Visit visit) const {
    forEachNeighbour(action, /*isUpstream=*/false,
                     [&](Action own, Action other) { visit(Message{own, other}); });
  }

  /// The same for those that cross ranks, and so need a transfer.
  template <typename Visit> void forEachReceived(Action action, Visit visit) const {
    forEachInput(action, [&](Message message) {
      if (crossesRanks(message))
        visit(message);
    });
  }
  template <typename Visit> void forEachSent(Action action, Visit visit) const {
    forEachOutput(action, [&](Message message) {
      if (crossesRanks(message))
        visit(message);
    });
  }
  bool crossesRanks(Message message) const {
    return rankOf(message.producer) != rankOf(message.consumer);
  }

private:
  int rankOfCopy(int stage, int microbatch) const;
  int edgeBetween(int from, int to) const;

  template <typename Visit>
  void forEachNeighbour(Action action, bool isUpstream, Visit visit) const {
    const Flow flow = action.verb().flow;
    if (flow == Flow::None)
      return;
    const Action own = action.as(flow == Flow::Forward ? Pass::Forward : Pass::Backward);
    const bool isEarlier = isUpstream == (flow == Flow::Forward);
    if (!graph.empty()) {
      for (const int stage : isEarlier ? graph[own.stage].before : graph[own.stage].after)
        visit(own, Action{stage, own.pass, own.microbatch});
    } else if (const int stage = own.stage + (isEarlier ? -1 : 1); stage >= 0 && stage < stages()) {
      visit(own, Action{stage, own.pass, own.microbatch});
    }
  }
};

/// Says which limit a pipeline of this size would pass, if any.
std::optional<Diagnostic> checkSize(int64_t ranks, int64_t stages, int64_t microbatches,
                                    const Location &where = {});

} // namespace schedc
