// Small pieces of wording that messages, tables and pictures share.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace schedc {

/// Fills in the `{0}`, `{1}`, ... of `pattern`.
template <typename... Args> std::string text(const char *pattern, const Args &...args) {
  return llvm::formatv(pattern, args...).str();
}

/// "1 rank", "2 ranks", "3 microbatches".
std::string counted(int64_t count, llvm::StringRef noun);

/// `value` to at most `digits` significant digits, with no trailing zeros.
std::string number(double value, int digits = 12);

/// Valid UTF-8 with no control characters, so that it cannot drive a terminal.
std::string printable(llvm::StringRef userText);

/// The columns that `words` take in a terminal.
size_t columnsOf(llvm::StringRef words);

/// Printable, in quotes, and cut short if it is long.
std::string quote(llvm::StringRef userText);

/// A word that a shell takes as `path`.
std::string shellWord(llvm::StringRef path);

/// "; did you mean 'x'?" for the nearest of `known`, or nothing if none is near.
std::string suggestion(llvm::StringRef misspelt, llvm::ArrayRef<llvm::StringRef> known);

} // namespace schedc
