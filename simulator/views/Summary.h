// What stands in for actions that are too many to draw: how busy some ranks are, column by column.
#pragma once

#include "simulator/views/Scene.h"

namespace schedc {

/// Consecutive ranks that share a row.
struct RankGroup {
  int first;
  int count;

  /// "rank 3" or "ranks 4-7".
  std::string name() const;
};

/// How many ranks must share a row for all panels to fit in `mostRows`.
int ranksInRow(const Scene &scene, int mostRows);
std::vector<RankGroup> groupsOf(const Panel &panel, int ranksInRow);

struct ColumnLoad {
  /// The share of the column's time, from 0 to 1.
  double busy = 0;
  /// Given only within a run of one pass, so that alternating passes look the same throughout.
  std::optional<Pass> pass = {};

  bool operator==(const ColumnLoad &) const = default;
};

/// The mean load of `ranks` on `lane`, in each of `columns` equal parts of `time`.
std::vector<ColumnLoad> summarise(const Panel &panel, RankGroup ranks, Lane lane, Interval time,
                                  int columns);

Colour colourOf(ColumnLoad load, Lane lane, const Panel &panel);

/// The share of `time` that `ranks` spend with no cell to run, as far as their step reaches.
double idleShare(const Panel &panel, RankGroup ranks, Interval time);

} // namespace schedc
