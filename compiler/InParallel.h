// Runs work on several threads at once.
#pragma once

#include "compiler/Diagnostic.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {

/// Calls `body` with each number below `count`, each on a new thread, and `meanwhile` on this one.
/// Waits for all, and rethrows the exception that came first. If the system cannot start that many
/// threads, it calls nothing and refuses with `limit`: the calls may depend on each other.
llvm::Error inParallel(
    int count, llvm::function_ref<void(int)> body, llvm::function_ref<void()> meanwhile = [] {});

} // namespace schedc
