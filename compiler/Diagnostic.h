// What schedc says about an input that it refuses or doubts.
#pragma once

#include "compiler/SourceFile.h"
#include "compiler/Text.h"

#include "llvm/Support/Error.h"

#include <optional>
#include <vector>

namespace schedc {

enum class Code : uint8_t {
  // Errors.
  Syntax,
  Malformed,
  Deadlock,
  Mismatch,
  Memory,
  Limit,
  Usage,
  Unsupported,
  Runtime,
  // Warnings.
  ForwardOrder,
  ReduceGrad,
  Resharded,
  LocalTransfer,
  Dialect,
  Repaired,
  NotFinite,
  HostTimes,
};

llvm::StringRef nameOf(Code code);

enum class Severity : uint8_t { Error, Warning };

struct Deadlock;

struct Diagnostic {
  Code code;
  std::string message;
  Location where = {};
  std::optional<int> rank = {};
  std::string action = {};
  /// The evidence, or the way out: a line each.
  std::vector<std::string> notes = {};
  /// For `Code::Deadlock`: what a picture of it needs.
  std::shared_ptr<const Deadlock> deadlock = {};

  Diagnostic note(std::string line) &&;
  /// The message with its notes on the following lines.
  std::string fullMessage() const;
  /// The same after its place, as the text of an exception.
  std::string locatedMessage() const;
  /// Prints as a compiler does, with the source line and a caret.
  void print(llvm::raw_ostream &out, Severity severity = Severity::Error) const;
};

using Warnings = std::vector<Diagnostic>;

/// Every `llvm::Error` of this project holds a Diagnostic. These two put it in and take it out.
llvm::Error refuse(Diagnostic diagnostic);
Diagnostic diagnosticOf(llvm::Error error);

/// A reader that recurses leaves through `abandon`, and its entry point wraps it in `attempt`.
/// Only functions that say that they abandon let the exception out.
[[noreturn]] void abandon(Diagnostic diagnostic);

/// Lets code within `attempt` call functions that return errors.
void orAbandon(llvm::Error error);
template <typename T> T orAbandon(llvm::Expected<T> result) {
  orAbandon(result.takeError());
  return std::move(*result);
}

struct Abandoned : std::exception {
  explicit Abandoned(Diagnostic reason) : reason(std::move(reason)) {}
  Diagnostic reason;
};

/// Returns `llvm::Expected` of what `read` returns, or `llvm::Error` if that is nothing.
template <typename Reader, typename Result = std::invoke_result_t<Reader>>
std::conditional_t<std::is_void_v<Result>, llvm::Error, llvm::Expected<Result>>
attempt(Reader read) {
  try {
    if constexpr (std::is_void_v<Result>) {
      read();
      return llvm::Error::success();
    } else {
      return read();
    }
  } catch (Abandoned &abandoned) {
    return refuse(std::move(abandoned.reason));
  }
}

/// "more than the limit of 65536 ranks".
Diagnostic pastLimit(int64_t limit, llvm::StringRef what, Location where = {});

} // namespace schedc
