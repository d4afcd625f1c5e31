// Where the compiler's diagnostics become the runtime's exceptions.
#pragma once

#include "compiler/Diagnostic.h"
#include "schedc/Error.h"

namespace schedc {

[[noreturn]] void throwAsError(llvm::Error error);

inline void orThrow(llvm::Error error) {
  if (error)
    throwAsError(std::move(error));
}

template <typename T> T orThrow(llvm::Expected<T> value) {
  orThrow(value.takeError());
  return std::move(*value);
}

template <typename... Args> [[noreturn]] void throwUsage(const char *pattern, const Args &...args) {
  throw Error("usage", text(pattern, args...));
}

template <typename... Args>
[[noreturn]] void throwRuntime(const char *pattern, const Args &...args) {
  throw Error("runtime", text(pattern, args...));
}

/// The first paragraph of the exception being handled, without the stack trace that LibTorch adds.
std::string describeCurrentException();

} // namespace schedc
