// What would shorten a step, by how much, and the command that shows it.
#pragma once

#include "explainer/LibrarySchedules.h"
#include "simulator/IdleTime.h"

namespace schedc {

struct Advice {
  /// "cut", "schedule", "microbatches", "tuning", or the key of a cause that lies outside the
  /// schedule.
  llvm::StringRef kind;
  std::string words;
  /// By how much the step would be shorter. It is simulated.
  double gain = 0;
  /// For a shell.
  std::string command;
};

struct Situation {
  NamedSchedule schedule;
  Costs costs;
  /// What the commands give to `--costs`. Empty for the default costs.
  std::string costsPath;
  /// Null unless the costs were read from a file, which may carry their model.
  SourcePtr costsFile;
  /// With none, the model's holds, or else what the schedule takes now.
  double memoryLimit = Costs::unlimited;
  const TimedStep *step = nullptr;
  /// The number by which the user knows each rank.
  std::vector<int> ranks;
  /// The traces of a measured step, as words for a shell. Empty for a simulated one.
  std::string traces = {};
};

/// The largest gain first. What would gain less than a hundredth of the step is left out.
llvm::Expected<std::vector<Advice>> adviceFor(const Situation &situation);

} // namespace schedc
