// The text of an input, and places in it.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <memory>
#include <string>

namespace schedc {

/// Decoded text: UTF-8 with "\n" line ends, however it was saved.
struct SourceFile {
  std::string name;
  std::string text;
};

using SourcePtr = std::shared_ptr<const SourceFile>;

/// A place in a file. Lines and columns count from 1, and columns count characters. They are
/// worked out on demand, so that a schedule stores one offset for each action.
struct Location {
  SourcePtr file;
  uint32_t offset = 0;

  explicit operator bool() const { return file != nullptr; }
  int line() const;
  int column() const;
  /// The line's text on either side of the place.
  llvm::StringRef before() const;
  llvm::StringRef after() const;
  /// "file:line:column".
  std::string str() const;
};

/// The place where `part`, a slice of the file's text, begins.
Location locate(const SourcePtr &file, llvm::StringRef part);

} // namespace schedc
