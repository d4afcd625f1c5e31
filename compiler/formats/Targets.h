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
/// `torchVersion`, such as "2.16" or "2.16.0+cu130", is that of the PyTorch that will load the
/// file.
llvm::Expected<Target> targetFor(llvm::StringRef name, llvm::StringRef path,
                                 std::optional<llvm::StringRef> torchVersion = {});

} // namespace schedc
