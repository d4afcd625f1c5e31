// The built-in schedules: the files of dsl/library, embedded when the project is built.
#pragma once

#include "compiler/SourceFile.h"

#include "llvm/ADT/ArrayRef.h"

namespace schedc::dsl {

struct LibraryEntry {
  llvm::StringRef name;
  llvm::StringRef text;

  /// The comment on its first line.
  llvm::StringRef summary() const { return text.split('\n').first.ltrim("# "); }
  SourcePtr file() const;
};

/// In the order of their names.
llvm::ArrayRef<LibraryEntry> library();

/// Null if there is none of that name.
const LibraryEntry *findInLibrary(llvm::StringRef name);

} // namespace schedc::dsl
