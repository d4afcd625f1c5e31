// The one rule on the versions of what users store: earlier ones open, and later ones are refused.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc {

struct FormatVersion {
  /// As in "this program".
  llvm::StringLiteral noun;
  int current;

  /// Abandons if `found` is later than this release knows.
  void check(int64_t found, Location where) const;
  /// Checks the member "version" of a JSON file, and returns it, or 0 if there is none. Call it
  /// before reading the rest, or a later version is refused for some key that it added.
  int checkMemberOf(const SourcePtr &file) const;
  /// The same for a format in which the member may not be left out.
  int requireMemberOf(const SourcePtr &file) const;
};

} // namespace schedc
