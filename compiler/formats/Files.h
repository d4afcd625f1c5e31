// The one place that reads and writes users' files.
#pragma once

#include "compiler/Diagnostic.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

/// Takes UTF-8, or UTF-16 with a byte-order mark, and any line ends.
llvm::Expected<SourcePtr> decodeText(std::string name, std::string bytes);

/// Reads and decodes a file, or standard input for "-".
llvm::Expected<SourcePtr> readTextFile(llvm::StringRef path);

using Writer = llvm::function_ref<llvm::Error(llvm::raw_ostream &)>;

/// `path` is replaced only once `write` has succeeded and every byte is out, so it is never left
/// half written. Devices and pipes, which cannot be replaced, are written directly.
llvm::Error writeFile(llvm::StringRef path, Writer write);

/// Refuses a path that `writeFile` would, so that a mistyped one comes to light before long work.
/// An empty path passes.
llvm::Error checkWritable(llvm::StringRef path);

} // namespace schedc
