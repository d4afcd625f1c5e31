// The proof of a lowered program. It trusts nothing that the lowering did.
#pragma once

#include "compiler/Program.h"
#include "compiler/proof/VerifySchedule.h"

namespace schedc {

/// A program that `proveProgram` accepted. There is no other way to make one, and the runtime
/// takes nothing else.
class ProvedProgram {
public:
  const Program &operator*() const { return program; }
  const Program *operator->() const { return &program; }

  /// Its compute instructions.
  const SoundSchedule &schedule() const { return cells; }

private:
  friend llvm::Expected<ProvedProgram> proveProgram(Program program);

  ProvedProgram(Program program, SoundSchedule cells)
      : program(std::move(program)), cells(std::move(cells)) {}

  Program program;
  SoundSchedule cells;
};

/// Proves all that does not concern slots and events: the cells, the transfers and the
/// collectives. That is the whole proof of a program for PyTorch, which has its own buffers.
llvm::Expected<SoundSchedule> proveOrder(const Program &program);

/// `proveOrder`, then `proveBuffers`.
llvm::Expected<ProvedProgram> proveProgram(Program program);

} // namespace schedc
