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

/// Returns false if it has answered `--help` or `--version`, and nothing is left to do.
/// Sets `report.isJson` first, so that a mistake in the flags is reported in JSON too.
llvm::Expected<bool> parseCommandLine(CLI::App &app, llvm::ArrayRef<const char *> words,
                                      Report &report);

/// The whole of a `main`: reports what `run` returns or throws, and gives the exit status.
int runProgram(int argc, const char **argv,
               llvm::function_ref<llvm::Error(llvm::ArrayRef<const char *>, Report &)> run);

} // namespace schedc
