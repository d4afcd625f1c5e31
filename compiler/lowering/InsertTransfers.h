// Gives every tensor that crosses ranks a send and a receive.
#pragma once

#include "compiler/proof/VerifySchedule.h"
#include "compiler/timing/Clock.h"

namespace schedc {

struct TimedProgram {
  Program program;
  ProgramTimes times;
};

/// Takes one order of all cells and transfers, the simulated one, and gives each rank its share.
/// Both ends of a link then see the same sequence, and the earliest unfinished transfer is always
/// next on both of its ranks, so the result can neither mispair nor deadlock. A receive is issued
/// before the cell during which it arrives, and never ahead of a send that is ready sooner.
/// The times allow for `collectives`, which `insertCollectives` adds.
TimedProgram insertTransfers(const SoundSchedule &schedule, const Costs &costs,
                             const CollectivePlan &collectives = {});

} // namespace schedc
