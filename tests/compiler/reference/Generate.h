// Random schedules, sound and spoilt. A seed gives the same ones on every platform.
#pragma once

#include "tests/compiler/reference/Rows.h"

#include <random>

namespace reference {

class Generator {
public:
  explicit Generator(unsigned seed) : engine(seed) {}

  /// From 0 to `count` - 1.
  int below(size_t count) { return static_cast<int>(engine() % count); }

  /// A sound schedule with any placement, any order, whole and split backwards and overlapped
  /// cells. One in eight has no backward.
  Rows soundSchedule(int mostRanks, int mostMicrobatches, bool writesTransfers);

  /// Moves, swaps, drops, repeats or renumbers a cell, or defers the receives. No row is left
  /// empty.
  void mutate(Rows &rows);

private:
  std::vector<Item> actionsFor(int stages, int microbatches);

  std::mt19937 engine;
};

} // namespace reference
