// The placements that `schedc tune` chooses among.
#pragma once

#include "tools/schedc/Commands.h"
#include "tuner/Problem.h"

namespace schedc {

struct Choices {
  std::vector<TuningProblem> problems;
  /// The name of each one's placement.
  std::vector<std::string> placements;
};

/// `place` is a placement's name, or empty for all that suit the number of chunks. That number
/// comes from `-v`, else from the placement, else from the lists in the costs, else it is 1.
/// With `mayRecut` the costs describe a model that is cut anew for each choice, as in `compare`.
llvm::Expected<Choices> choicesFor(const Request &request, llvm::StringRef place, bool mayRecut,
                                   Objective objective);

} // namespace schedc
