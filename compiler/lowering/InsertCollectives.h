// Adds the instructions that a stage's replicas run together.
#pragma once

#include "compiler/lowering/InsertTransfers.h"

namespace schedc {

/// Each goes after the sends of the cell that it follows, so that it does not hold them up. It gets
/// its time under `costs`, and the other times stay.
void insertCollectives(TimedProgram &timed, const CollectivePlan &plan, const Costs &costs);

} // namespace schedc
