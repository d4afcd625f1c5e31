// The layouts that are worth a look.
#pragma once

#include "planner/trainers/Trainer.h"

namespace schedc::planner {

/// The parts of a layout that the user has fixed.
struct Fixed {
  std::optional<int> tensor = {};
  std::optional<int> context = {};
  std::optional<int> pipeline = {};
  std::optional<int> expert = {};
  std::optional<int> microBatch = {};
  std::optional<Recompute> recompute = {};
  std::optional<Sharding> sharding = {};
  std::optional<int> expertTensor = {};
  /// `--ep-overlap` gives `Paired`. Under a schedule with overlapped cells, that means `InCells`.
  std::optional<ExpertOverlap> expertOverlap = {};
  std::optional<Modules> offloaded = {};

  /// With `Layout`'s defaults for the rest.
  Layout completed() const;
};

/// Every layout that agrees with `fixed`, passes `checkLayout` and suits `trainer`, within the
/// ranges that docs/planning.md states. Refuses if there is none.
llvm::Expected<std::vector<Layout>> layoutsFor(const Training &training, const Fixed &fixed,
                                               Trainer trainer, bool mayOffload = false);

} // namespace schedc::planner
