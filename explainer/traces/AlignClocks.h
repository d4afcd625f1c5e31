// Brings the ranks of a step onto one clock, by the rule that no tensor arrives before it is made.
#pragma once

#include "explainer/traces/Pipelines.h"

namespace schedc {

/// For each rank of a pipeline, its cells of one step.
using RecordedRows = std::vector<llvm::ArrayRef<RecordedCell>>;

/// Calls `visit` with the actions whose outputs leave when `cell` of `row` ends.
template <typename Visit>
void forEachGiven(llvm::ArrayRef<RecordedCell> row, const RecordedCell &cell, Visit visit) {
  if (cell.joinsNext)
    return;
  if (&cell != row.begin() && std::prev(&cell)->joinsNext)
    std::ranges::for_each(std::prev(&cell)->actions, visit);
  std::ranges::for_each(cell.actions, visit);
}

/// For each rank, by how many seconds its clock is ahead of the first rank's. Two ranks on one host
/// share a clock, unless their messages show otherwise. Between others, the quickest message in one
/// direction is taken to travel as long as the quickest in the other.
std::vector<double> clockOffsets(const RecordedPipeline &pipeline, const RecordedRows &rows,
                                 const Shape &shape);

} // namespace schedc
