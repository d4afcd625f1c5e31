// How a command's results and diagnostics reach the user: as text, or as one JSON object.
#pragma once

#include "compiler/Diagnostic.h"
#include "compiler/formats/Files.h"

#include "llvm/Support/JSON.h"

namespace schedc {

class Report {
public:
  Report();

  bool isJson = false;
  /// There is no result to print: `--help` has been answered, or another process prints it.
  bool isSilent = false;
  Warnings warnings;
  /// What `--json` prints beside `ok`, `errors` and `warnings`.
  llvm::json::Object fields;

  /// For results in words. With `--json` it swallows them.
  llvm::raw_ostream &words() const { return isJson ? llvm::nulls() : llvm::outs(); }
  /// Whether `words` goes to a terminal that wants colour.
  bool hasColour() const;

  static bool isStandardOutput(llvm::StringRef path) {
    return path.empty() || path == "-" || path == "/dev/stdout";
  }
  /// Sends a command's product to `path`. With no path it goes to standard output, or with
  /// `--json` into the field `output`.
  llvm::Error deliver(llvm::StringRef path, Writer write);

  /// Prints what is left to print, and returns the exit status.
  int finish(llvm::Error outcome);
};

} // namespace schedc
