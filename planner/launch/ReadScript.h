// Finds the flags in a launch script, or in a bare list of them, without running anything.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc::planner {

/// A word of the script, without its quotes and with its variables filled in.
struct ScriptWord {
  std::string text;
  /// As in "$TP": the first part of it that only a run of the script would know, if any.
  std::string unknown = {};

  bool operator==(const ScriptWord &) const = default;
};

struct ScriptFlag {
  /// With its two dashes, and with dashes for underscores.
  std::string name;
  /// The words after it, up to the next flag or the end of the command.
  std::vector<ScriptWord> values;
  Location where;
  /// It stands in an `if`, a `case` or a loop, or after `&&` or `||`.
  bool isConditional = false;
};

/// The flags of all commands, arrays and strings, in their order. A variable is known if the script
/// sets it to a plain value under no condition. Abandons.
std::vector<ScriptFlag> readScript(const SourcePtr &file, Warnings &warnings);

} // namespace schedc::planner
