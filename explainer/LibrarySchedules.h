// The library's schedules at a given size, to name a recovered schedule and to find a better one.
#pragma once

#include "dsl/Load.h"

namespace schedc {

/// A schedule, and how a command names it.
struct NamedSchedule {
  /// A SOURCE: a library name or a path.
  std::string name;
  /// Empty for a file that brings its own shape.
  dsl::Arguments arguments;
  std::shared_ptr<const Source> source;
};

/// Calls `visit` with each that takes the ranks and the microbatches of `shape`: with as many
/// chunks as `shape` has, and with its own default.
void forEachInLibrary(const Shape &shape, llvm::function_ref<void(NamedSchedule)> visit);

/// The one that runs the same actions in the same order on every rank, if any. It may number the
/// microbatches otherwise if that costs no time, as PyTorch's LoopedBFS does in its backwards.
std::optional<NamedSchedule> findInLibrary(const Source &source);

} // namespace schedc
