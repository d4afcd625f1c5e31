// Decides between which cells a rank gathers, releases and reduces each stage.
#pragma once

#include "compiler/proof/CheckCollectives.h"

namespace schedc {

/// One stage to compute on, and two on their way. PyTorch keeps as many.
inline constexpr int defaultGatheredStages = 3;

/// Establishes the rules that `wanted` turns on. A rank keeps gathered the stages that it needs
/// soonest, `gatheredStages` at most, which must be 2 or more for whole overlapped cells.
CollectivePlan planCollectives(const Schedule &schedule, Collectives wanted,
                               int gatheredStages = defaultGatheredStages,
                               Cells cells = Cells::Whole);

} // namespace schedc
