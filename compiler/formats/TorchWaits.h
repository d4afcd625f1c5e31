// The WAIT_SEND_F, WAIT_SEND_B and WAIT_REDUCE_GRAD cells of PyTorch 2.15 and later.
//
// The proof lets every send block until it is received, so it holds wherever the waits stand. They
// are therefore no part of a program: they are dropped on reading, and placed anew on writing.
#pragma once

#include "compiler/Program.h"

namespace schedc {

inline constexpr llvm::StringLiteral waitPrefix = "WAIT_";

/// A wait for a send or a reduce, after `position` instructions of its rank.
struct PlacedWait {
  int position;
  Instruction awaited;

  /// As in "2WAIT_SEND_F5".
  std::string name() const;
};

/// For each rank, in the order of their positions.
using Waits = std::vector<std::vector<PlacedWait>>;

inline bool needsWait(const Instruction &instruction) {
  return instruction.op == Op::Send || instruction.op == Op::Reduce;
}

/// A wait frees what was sent, so each stands as early as it can without stalling its rank.
/// Requires `proveOrder`.
Waits placeWaits(const Program &program);

/// Why PyTorch would refuse the waits that a file has, if it would. A file with none is for an
/// earlier PyTorch, and passes.
std::optional<Diagnostic> checkWaits(const Program &written, const Waits &waits);

} // namespace schedc
