// Gives each transfer a buffer slot, and joins the two streams with events.
#pragma once

#include "compiler/lowering/InsertTransfers.h"

namespace schedc {

/// A slot is reused only if its last use has ended by then, so no instruction runs later than
/// `timed.times` says. The number of slots and events follows what is in flight at once, not the
/// length of the program. A rank that has its slots already keeps them, and gets only its events.
void assignBuffers(TimedProgram &timed);

} // namespace schedc
