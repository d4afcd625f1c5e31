// The costs file.
#pragma once

#include "compiler/Costs.h"

namespace schedc {

enum class ListLength : uint8_t {
  /// Every per-stage list has one number for each of `stages`.
  Exact,
  /// The lists decide the number of stages, and `stages` counts only if there are none.
  Any,
};

/// Without `microbatches`, a scale may have any length: ask `Costs::fits` before using it.
llvm::Expected<Costs> readCosts(const SourcePtr &file, int stages,
                                ListLength length = ListLength::Exact,
                                std::optional<int> microbatches = {});
inline llvm::Expected<Costs> readCosts(const SourcePtr &file, const Shape &shape) {
  return readCosts(file, shape.stages(), ListLength::Exact, shape.microbatches);
}

/// The same from a path. An empty one gives the default costs.
llvm::Expected<Costs> loadCosts(llvm::StringRef path, int stages, ListLength length,
                                int microbatches);
inline llvm::Expected<Costs> loadCosts(llvm::StringRef path, const Shape &shape) {
  return loadCosts(path, shape.stages(), ListLength::Exact, shape.microbatches);
}

/// Writes a file that reads back to the same costs.
void writeCosts(const Costs &costs, llvm::raw_ostream &out);

} // namespace schedc
