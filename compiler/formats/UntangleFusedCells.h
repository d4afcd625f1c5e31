// An old dialect fuses a send and a receive into one cell, in which either may go first.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// Puts each fused pair into an order that its peers can follow, if there is one, and parts it.
/// Requires `checkOwnership`.
void untangleFusedCells(Program &written);

} // namespace schedc
