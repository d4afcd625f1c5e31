// The size of a pipeline, and where its stages live.
#pragma once

#include "compiler/Action.h"
#include "compiler/Diagnostic.h"
#include "compiler/Prefetch.h"

#include <array>
#include <utility>
#include <vector>

namespace schedc {

/// Stands for a missing rank, index, slot or event.
inline constexpr int none = -1;

enum class Placement : uint8_t { Linear, V, Loop };
/// In the order of `Placement`, in which the tuner also prefers them when they tie.
inline constexpr std::array<llvm::StringRef, 3> placementNames = {"linear", "v", "loop"};

std::optional<Placement> placementNamed(llvm::StringRef name);

struct Shape {
  int ranks = 0;
  int microbatches = 0;
  std::vector<int> rankOfStage;

  /// Requires sizes that `checkSize` accepts.
  static Shape placed(Placement placement, int ranks, int chunks, int microbatches);

  bool operator==(const Shape &) const = default;
  int stages() const { return static_cast<int>(rankOfStage.size()); }
  int rankOf(Action action) const { return rankOfStage[action.stage]; }
  bool contains(Action action) const {
    return action.stage < stages() && action.microbatch < microbatches;
  }
  /// For each rank, its stages in rising order.
  std::vector<std::vector<int>> stagesByRank() const;

  /// The other rank that `action` takes a tensor from, or `none`.
  int sourceOf(Action action) const { return otherRank(action, -1); }
  /// The other rank that `action` gives a tensor to, or `none`.
  int destinationOf(Action action) const { return otherRank(action, 1); }

  /// "4 ranks, 8 stages, 16 microbatches".
  std::string str() const;

private:
  int otherRank(Action action, int hops) const {
    if (!hasNeighbour(action, hops, stages()))
      return none;
    const int rank = rankOf(onward(action, hops));
    return rank == rankOf(action) ? none : rank;
  }
};

/// Says which limit a pipeline of this size would pass, if any.
std::optional<Diagnostic> checkSize(int64_t ranks, int64_t stages, int64_t microbatches,
                                    const Location &where = {});

/// A value for each action of a shape. B and I share an entry.
template <typename T> class ActionTable {
public:
  ActionTable(const Shape &shape, T initial)
      : microbatches(shape.microbatches),
        entries(size_t{roleCount} * shape.stages() * shape.microbatches, initial) {}

  T &operator[](Action action) { return const_cast<T &>(std::as_const(*this)[action]); }
  const T &operator[](Action action) const {
    const T &entry = entries[indexOf(action)];
    prefetchAfter(&entry);
    return entry;
  }

private:
  size_t indexOf(Action action) const {
    return (static_cast<size_t>(action.stage) * roleCount + roleOf(action.pass)) * microbatches +
           action.microbatch;
  }

  size_t microbatches;
  std::vector<T> entries;
};

} // namespace schedc
