// Adds the instructions that a stage's replicas run together.
#pragma once

#include "compiler/lowering/InsertTransfers.h"
#include "compiler/proof/CheckCollectives.h"

namespace schedc {

/// A rank keeps gathered the stages that it needs soonest, this many at most: one to compute on
/// and two on their way. PyTorch keeps as many.
inline constexpr int mostGatheredStages = 3;

/// Establishes the rules that `wanted` turns on. Each new instruction goes after the sends of the
/// cell that it follows, so that it does not hold them up.
void insertCollectives(TimedProgram &timed, Collectives wanted);

} // namespace schedc
