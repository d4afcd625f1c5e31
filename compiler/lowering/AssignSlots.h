// Gives each transfer a buffer slot.
#pragma once

#include "compiler/lowering/InsertTransfers.h"

namespace schedc {

/// A slot is reused only if its last use has ended by then, so no instruction runs later than
/// `timed.times` says. The number of slots follows what is in flight at once, not the length of the
/// program. A rank that has its slots already keeps them.
void assignSlots(TimedProgram &timed);

} // namespace schedc
