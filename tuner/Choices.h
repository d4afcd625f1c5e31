// The problems among which the tuner may choose, from what a user has said.
#pragma once

#include "dsl/Evaluate.h"
#include "tuner/Problem.h"

namespace schedc {

struct Choices {
  std::vector<TuningProblem> problems;
  /// The name of each one's placement: "given" for that of a source.
  std::vector<std::string> placements;
  /// The request's source, if it has one.
  std::vector<Source> starts = {};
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
  /// These five are as in `TuningProblem`.
  bool wholeBackward = false;
  bool mayOffload = false;
  bool mayRecompute = false;
  double hostMemoryLimit = Costs::unlimited;
  bool keepsOrder = false;
  /// A schedule of any kind. It stands in for `place`: its stages, edges, copies and slices stay.
  SourcePtr source = {};
};

llvm::Expected<Choices> choicesFor(const TuningRequest &request);

} // namespace schedc
