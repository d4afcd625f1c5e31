// Proves a program's sends and receives, with no buffering and no tags.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// Holds if every instruction names a stage of its own rank, and a microbatch that exists.
/// Requires that the compute instructions are a sound schedule.
llvm::Error checkOwnership(const Program &program);

/// Holds if every tensor that crosses ranks is sent once, after it is made, and received once,
/// before it is used; the n-th send on each link meets the receive that names its tensor; and all
/// ranks reach their ends. Requires `checkOwnership`.
llvm::Error proveTransfers(const Program &program);

} // namespace schedc
