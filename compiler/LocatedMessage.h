#pragma once

#include "compiler/Diagnostic.h"

namespace schedc {

/// A diagnostic as the text of an exception: its place, its message and its notes.
inline std::string locatedMessageOf(const Diagnostic &diagnostic) {
  return (diagnostic.where ? diagnostic.where.str() + ": " : "") + diagnostic.fullMessage();
}

} // namespace schedc
