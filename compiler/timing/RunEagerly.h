// Times a schedule: each cell starts as soon as it can, and each tensor leaves as soon as it is
// made.
#pragma once

#include "compiler/proof/VerifySchedule.h"
#include "compiler/timing/Clock.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

using CellListener = llvm::function_ref<void(int rank, Cell cell, Interval time)>;
using TransferListener = llvm::function_ref<void(const Step &producer, Message, Interval time)>;

/// Reports cells in the order in which they end, each followed by the transfers of its outputs.
/// Everything is reported after all that it needs. Cells wait for `collectives`, which are not
/// reported.
void runEagerly(const SoundSchedule &schedule, const Costs &costs,
                const CollectivePlan &collectives, CellListener onCell,
                TransferListener onTransfer);

} // namespace schedc
