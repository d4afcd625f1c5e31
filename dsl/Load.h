// Loads a SOURCE of any kind, and verifies it: the way in for every command and for the runtime.
#pragma once

#include "compiler/Source.h"
#include "dsl/Evaluate.h"

namespace schedc {

enum class SourceKind : uint8_t { Script, Table, Program };

/// By its extension, or failing that by its text.
SourceKind kindOf(const SourceFile &file);

/// `name` is a library name, a path, or "-" for standard input.
llvm::Expected<SourcePtr> openSource(llvm::StringRef name);

llvm::Expected<Source> readSource(const SourcePtr &file, const dsl::Arguments &arguments,
                                  Warnings &warnings,
                                  BadTransfers badTransfers = BadTransfers::Refuse);

/// Evaluates, verifies and, if the file says so, squeezes.
llvm::Expected<Source> runScript(const dsl::Script &script, const dsl::Arguments &arguments);

/// `openSource`, then `readSource`.
llvm::Expected<Source> loadSource(llvm::StringRef name, const dsl::Arguments &arguments,
                                  Warnings &warnings,
                                  BadTransfers badTransfers = BadTransfers::Refuse);

} // namespace schedc
