// Times a program as it is written.
#pragma once

#include "compiler/timing/Clock.h"

namespace schedc {

/// Each stream runs its instructions in order, held back by its events and by its tensors; a
/// transfer starts when both ends have reached it.
/// Requires `proveTransfers`. Slots and events need not be assigned yet.
ProgramTimes replay(const Program &program, const Costs &costs);

} // namespace schedc
