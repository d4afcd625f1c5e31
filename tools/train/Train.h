// One rank's share of what `schedc-train` does.
#pragma once

#include "schedc/CompiledSchedule.h"
#include "schedc/Mesh.h"

#include "llvm/Support/raw_ostream.h"

namespace schedc {

struct TrainingJob {
  std::string model = "transformer";
  std::string corpus;
  int64_t steps = 20;
  int64_t rowsPerMicrobatch = 4;
  int64_t width = 64;
  int64_t length = 32;
  double learningRate = 3e-3;
  bool shardsParameters = false;
  bool tunesSteps = false;
  bool checksGradients = false;
  std::string profilePath;
  std::string tracePath;
};

struct TrainingOutcome {
  std::vector<double> losses;
  /// From the first stage's start to the last rank's end, without the optimizer.
  std::vector<double> seconds;
  /// Of the first step's loss and gradients, over all ranks.
  std::optional<double> maxRelativeError;
};

/// Rank 0 of replica 0 prints each step to `progress`, and is the one that returns something.
std::optional<TrainingOutcome> train(const TrainingJob &job, const CompiledSchedule &schedule,
                                     const Mesh &mesh, llvm::raw_ostream &progress);

/// Shares this machine's cores among that many ranks, unless OMP_NUM_THREADS says otherwise.
void shareCores(int ranks);

} // namespace schedc
