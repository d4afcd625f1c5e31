// Writes PyTorch's two schedule formats.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"

namespace schedc {

/// Refuses, with `unsupported`, a sound schedule that PyTorch would not train correctly.
/// The writers ask this first, and write nothing if it refuses.
llvm::Error checkRunsInTorch(const SoundSchedule &schedule);

/// The `compute_only` format.
llvm::Error writeTorchCsv(const SoundSchedule &schedule, llvm::raw_ostream &out);

/// The `compute_comms` format: lowers `source`, proves the result, and writes it.
llvm::Error writeTorchCommsCsv(const Source &source, const Costs &costs, llvm::raw_ostream &out);
/// The same with the waits that PyTorch needs from 2.15 on, and that it cannot read before.
llvm::Error writeTorchCommsCsvWithWaits(const Source &source, const Costs &costs,
                                        llvm::raw_ostream &out);

} // namespace schedc
