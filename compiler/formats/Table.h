// Cuts a line of a CSV into cells, as spreadsheets and people write them.
#pragma once

#include "compiler/SourceFile.h"

namespace schedc {

/// Without the spaces and quotes at either end, invisible and typographic ones included.
llvm::StringRef trimCell(llvm::StringRef cell);

/// Takes the first cell, trimmed, and its separator off `line`. A comma, a semicolon or a tab
/// separates, unless it stands within parentheses.
llvm::StringRef takeCell(llvm::StringRef &line);

/// Which cell of its line holds `where`, counting from 1 as a spreadsheet does.
int cellNumberAt(const Location &where);

} // namespace schedc
