// Adds the instructions that a stage's replicas run together.
#pragma once

#include "compiler/lowering/InsertTransfers.h"
#include "compiler/proof/CheckCollectives.h"

namespace schedc {

/// One stage to compute on, and two on their way. PyTorch keeps as many.
inline constexpr int defaultGatheredStages = 3;

/// Establishes the rules that `wanted` turns on. Each new instruction goes after the sends of the
/// cell that it follows, so that it does not hold them up. A rank keeps gathered the stages that it
/// needs soonest, `gatheredStages` at most, which must be 2 or more for overlapped cells.
void insertCollectives(TimedProgram &timed, Collectives wanted,
                       int gatheredStages = defaultGatheredStages);

} // namespace schedc
