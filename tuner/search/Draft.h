// A schedule as the search sees it.
//
// Microbatches are alike, so nothing is lost if every stage takes them in order. A row then needs
// no numbers: its n-th F of a stage is that of microbatch n.
#pragma once

#include "compiler/Schedule.h"
#include "tuner/Chain.h"

namespace schedc::search {

/// A stage and a pass, as an index.
using Kind = int;

inline constexpr int passCount = 4;
constexpr Kind kindOf(int stage, Pass pass) { return stage * passCount + static_cast<int>(pass); }
constexpr int stageIn(Kind kind) { return kind / passCount; }
constexpr Pass passIn(Kind kind) { return static_cast<Pass>(kind % passCount); }

/// A row for each rank.
using Draft = std::vector<std::vector<Kind>>;

/// An overlapped cell becomes its two actions, one after the other.
Draft draftOf(const Schedule &schedule);

/// Numbers the microbatches. A W takes its stage's oldest I that has none yet.
Schedule scheduleOf(const Draft &draft, const Shape &shape);

} // namespace schedc::search
