// The problems among which the tuner may choose, from what a user has said.
#pragma once

#include "dsl/Evaluate.h"
#include "tuner/Problem.h"

namespace schedc {

struct Choices {
  std::vector<TuningProblem> problems;
  /// The name of each one's placement.
  std::vector<std::string> placements;
};

struct TuningRequest {
  /// The number of chunks comes from here, else from the placement, else from the lists in the
  /// costs, else it is 1.
  dsl::Arguments shape;
  /// A placement's name, or empty for all that suit the number of chunks.
  std::string place = {};
  /// Null for the default costs.
  SourcePtr costs = {};
  double memoryLimit = Costs::unlimited;
  Objective objective = Objective::Makespan;
  /// The costs describe a model that is cut anew for each choice, as in `compare`.
  bool mayRecut = false;
  bool wholeBackward = false;
};

llvm::Expected<Choices> choicesFor(const TuningRequest &request);

} // namespace schedc
