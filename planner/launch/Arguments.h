// A launch script's flags, by name.
#pragma once

#include "planner/Training.h"
#include "planner/launch/ReadScript.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace schedc::planner {

/// A value is judged only when it is asked for, so a flag that does not matter may have any. Of a
/// repeated flag the last counts, as in Python's argparse. All methods abandon.
class Arguments {
public:
  Arguments(SourcePtr script, Warnings &warnings);

  /// Whether a flag stands anywhere, under whatever condition and with whatever value.
  bool mentions(llvm::StringRef name) const { return occurrences.contains(name); }
  /// Whether it has a value that can be known without running the script.
  bool isKnown(llvm::StringRef name) const;
  /// Whether it is given, and not as `false`.
  bool has(llvm::StringRef name);

  /// These give nothing for an absent flag.
  std::optional<std::string> word(llvm::StringRef name);
  std::optional<int> count(llvm::StringRef name, int least = 1, int most = mostCount);
  std::optional<std::string> choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);
  /// All its values, which commas may part too.
  std::vector<std::string> list(llvm::StringRef name);

  /// These point at the flag, and put its name before `predicate`.
  [[noreturn]] void fail(llvm::StringRef name, llvm::StringRef predicate,
                         Code code = Code::Syntax) const;
  void warn(llvm::StringRef name, llvm::StringRef predicate, Code code = Code::Unsupported);
  /// Where the flag stands, or else the start of the file.
  Location placeOf(llvm::StringRef name) const;

  /// Call it last. It warns of flags that are nearly spelt like one that was asked for.
  void warnOfMisspellings();

private:
  const ScriptFlag *find(llvm::StringRef name);
  const std::string &textOf(llvm::StringRef name, const ScriptWord &value) const;

  SourcePtr file;
  Warnings &warnings;
  llvm::StringMap<std::vector<ScriptFlag>> occurrences;
  llvm::StringSet<> asked;
};

} // namespace schedc::planner
