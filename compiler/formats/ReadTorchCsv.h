// Reads PyTorch's schedule CSV: compute-only or with communication, in any of its dialects.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// Returns the cells as written, with no slots, events or waits, and in today's dialect. The two
/// halves of an old fused send and receive are marked by `joinsNext`. Only the syntax is checked.
llvm::Expected<Program> readTorchCsv(const SourcePtr &file, Warnings &warnings);

} // namespace schedc
