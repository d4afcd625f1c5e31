// The proof of a lowered program. It trusts nothing that the lowering did.
#pragma once

#include "compiler/proof/Memory.h"

namespace schedc {

/// The most that a rank may hold, and the costs that say what it holds.
struct MemoryLimit {
  const Costs &costs;
  double most;
};

/// A program that `proveProgram` accepted: it cannot deadlock or race, and it keeps within the
/// memory limit that it was proved against. There is no other way to make one, and the runtime
/// takes nothing else.
class ProvedProgram {
public:
  const Program &operator*() const { return program; }
  const Program *operator->() const { return &program; }

  /// Its compute instructions.
  const SoundSchedule &schedule() const { return cells; }
  /// What it holds, with its own slots and gathered weights. The model refers to this program
  /// and to `costs`.
  MemoryModel memoryUnder(const Costs &costs) const {
    return {cells, costs, bufferMemory(program, costs), program.collectives()};
  }

private:
  friend llvm::Expected<ProvedProgram> proveProgram(Program program,
                                                    std::optional<MemoryLimit> limit);

  ProvedProgram(Program program, SoundSchedule cells)
      : program(std::move(program)), cells(std::move(cells)) {}

  Program program;
  SoundSchedule cells;
};

/// Proves all that does not concern slots and events: the cells, the transfers and the
/// collectives. That is the whole proof of a program for PyTorch, which has its own buffers.
llvm::Expected<SoundSchedule> proveOrder(const Program &program);
/// The same, but cells that equal those of `source` are not verified a second time.
llvm::Error proveOrder(const Program &program, const SoundSchedule &source);

/// `proveOrder`, then `proveBuffers`, then the memory.
llvm::Expected<ProvedProgram> proveProgram(Program program, std::optional<MemoryLimit> limit = {});

} // namespace schedc
