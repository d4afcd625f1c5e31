// The flags and the parsing that `schedc` and `schedc-train` have in common.
#pragma once

#include "dsl/Evaluate.h"
#include "tools/common/Report.h"

#include <CLI/CLI.hpp>

namespace schedc {

/// With both ends.
struct IntegerRange {
  int64_t first = 1;
  int64_t last = 1;

  int64_t count() const { return last - first + 1; }
};

struct ShapeRanges {
  std::optional<IntegerRange> ranks;
  std::optional<IntegerRange> microbatches;
  std::optional<IntegerRange> chunks;
  /// One of them was given as A..B.
  bool isWritten = false;
};

/// Our readers stand in for CLI11's conversions, which read "010" as eight and let "nan" through.
template <typename Value> Value orReject(llvm::Expected<Value> value) {
  if (!value)
    throw CLI::ValidationError(diagnosticOf(value.takeError()).message);
  return *value;
}

/// `-p`, `-m`, `-v` and `-D`. With `ranges`, the first three also take A..B.
void addShapeFlags(CLI::App &command, dsl::Arguments &shape, ShapeRanges *ranges = nullptr);

/// Adds a flag for a decimal whole number that `store` takes.
CLI::Option *addIntegerFlag(CLI::App &command, const std::string &names,
                            std::function<void(int64_t)> store, const std::string &help);

/// Adds a flag for a finite number that is not negative.
CLI::Option *addAmountFlag(CLI::App &command, const std::string &names, double &amount,
                           const std::string &help);

/// The same, with an optional unit of bytes, as in `75GiB`.
CLI::Option *addSizeFlag(CLI::App &command, const std::string &names, double &size,
                         const std::string &help);

/// Adds a flag whose word `read` takes, or refuses in a message that begins with the flag's name.
template <typename Value>
CLI::Option *
addFlagReadBy(llvm::Expected<Value> (*read)(llvm::StringRef name, llvm::StringRef word),
              CLI::App &command, const std::string &names, Value &value, const std::string &help) {
  const auto take = [read, names, &value](const std::string &word) {
    value = orReject(read(names, word));
  };
  return command.add_option_function<std::string>(names, take, help);
}

/// Returns false if it has answered `--help` or `--version`, and nothing is left to do.
/// Sets `report.isJson` first, so that a mistake in the flags is reported in JSON too.
llvm::Expected<bool> parseCommandLine(CLI::App &app, llvm::ArrayRef<const char *> words,
                                      Report &report);

/// The whole of a `main`: reports what `run` returns or throws, and gives the exit status.
int runProgram(int argc, const char **argv,
               llvm::function_ref<llvm::Error(llvm::ArrayRef<const char *>, Report &)> run);

} // namespace schedc
