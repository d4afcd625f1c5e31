// The program file. docs/programs.md describes it.
#pragma once

#include "compiler/Program.h"

namespace schedc {

/// One instruction a line, so that errors can point at it and changes make small diffs.
void writeProgram(const Program &program, llvm::raw_ostream &out);

/// Checks the syntax and that every number is within its range. The rest is for `proveProgram`.
llvm::Expected<Program> readProgram(const SourcePtr &file);

} // namespace schedc
