// Proves that a rank's two streams share their memory safely.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// Holds if every wait has a record before it, each read of a slot finds the tensor that it is
/// meant to, and events order every use of a slot, a gathered stage or a gradient after the use
/// before it. Requires `proveTransfers`, and slot and event numbers within the rank's counts.
llvm::Error proveBuffers(const Program &program);

} // namespace schedc
