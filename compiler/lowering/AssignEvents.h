// Joins a rank's two streams with events.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// Orders each use of a slot, a gathered stage or a gradient after the use before it. A receive
/// also waits for the cell before it in the list, so that it is not posted any sooner. Events are
/// reused, so their number does not grow with the program. Requires `assignSlots`.
void assignEvents(Program &program);

} // namespace schedc
