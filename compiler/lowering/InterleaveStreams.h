// Decides between which two cells each transfer is issued.
#pragma once

#include "compiler/lowering/InsertTransfers.h"

namespace schedc {

enum class Receives : uint8_t {
  /// After every cell that has ended when the transfer starts. A receive that is posted sooner
  /// only spins on the GPU, beside the compute.
  WhenDue,
  /// The same, but ahead of a cell that ends just as the transfer starts. Where waiting is free,
  /// that hides a transfer which the costs took to be instant.
  BeforeDue,
  /// Where they are, as in a program file, which may have been made for other costs.
  AsWritten,
};

/// Moves each send up to its producer, and each receive as `receives` says. Each stream keeps its
/// own order, and each slot the order of its uses, so safety, memory and `timed.times` all hold.
/// Requires slots, and no collectives or events yet.
void interleaveStreams(TimedProgram &timed, Receives receives, Cells cells);

} // namespace schedc
