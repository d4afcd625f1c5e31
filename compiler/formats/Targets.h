// What a schedule can be compiled to. A new target is one entry of `targets`.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Source.h"

namespace schedc {

struct Target {
  llvm::StringLiteral name;
  llvm::Error (*write)(const Source &, const Costs &, llvm::raw_ostream &);
  /// What to do about faulty transfers that the source writes out.
  BadTransfers badTransfers;
};

std::vector<std::string> targetNames();

/// An empty `name` leaves the choice to the extension of `path`: PyTorch's CSV, or else a program.
llvm::Expected<Target> targetFor(llvm::StringRef name, llvm::StringRef path);

} // namespace schedc
