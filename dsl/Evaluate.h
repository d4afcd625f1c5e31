// Runs a parsed `.sched` file at a shape, which gives a schedule.
#pragma once

#include "compiler/Limits.h"
#include "dsl/Ast.h"

#include <map>

namespace schedc::dsl {

/// What the user says about the shape: `-p`, `-m`, `-v` and `-D`.
struct Arguments {
  std::optional<int64_t> ranks = {};
  std::optional<int64_t> microbatches = {};
  std::optional<int64_t> chunks = {};
  std::map<std::string, int64_t> params = {};
};

/// The shape that `arguments` ask for under `placement`, or why they ask for none. Without a
/// placement it has no stages yet.
llvm::Expected<Shape> shapeFor(const Arguments &arguments, std::optional<Placement> placement);

/// The result is not verified. Every evaluation ends, after `budget` steps at most.
llvm::Expected<Schedule> evaluate(const Script &script, const Arguments &arguments,
                                  int64_t budget = limits::evaluationSteps);

/// Whether it was a `require` of the file that refused the shape.
inline bool isFailedRequirement(const Diagnostic &failure) {
  return failure.code == Code::Usage && failure.where;
}

/// `arguments` count whole sequences, and the result counts the pieces that `script` cuts them
/// into.
Arguments inPieces(const Script &script, Arguments arguments);

} // namespace schedc::dsl
