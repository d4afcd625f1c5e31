// Writes a line of cells for each rank, spelt as in PyTorch's CSV.
#pragma once

#include "compiler/formats/TorchWaits.h"

namespace schedc {

/// The lines hold any verb, but not the edges or the slices.
void writeRows(const Schedule &schedule, llvm::raw_ostream &out);
/// The same with the transfers and the collectives, and with `waits` unless that is empty.
void writeRows(const Program &program, llvm::raw_ostream &out, const Waits &waits = {});

} // namespace schedc
