// Writes the traces that torch.profiler would record of a job whose every time is known.
#pragma once

#include "tests/support/Files.h"
#include "tests/support/Schedules.h"

namespace schedc::test {

/// Times are in milliseconds.
struct FakeJob {
  /// As PyTorch labels them: "1f1b" not at all, "gpipe" without the stage, and others in full.
  std::string schedule = "1f1b";
  int ranks = 4;
  int microbatches = 8;
  /// With a device, the host runs ahead of it.
  bool onDevice = false;
  /// Of each stage's F, in turn. I takes 1.5 times that, W half, and B twice.
  std::vector<double> forward = {10};
  int steps = 2;
  bool marksSteps = true;
  /// How many tensors make a message.
  int tensors = 1;

  double latency = 0;
  /// Before each step, and after it.
  double loading = 0;
  double optimizer = 0;
  /// The first rank's optimizer takes so much longer.
  double firstOptimizer = 0;
  /// After each forward of the last stage.
  double loss = 0;
  /// Work before the wait for the inputs, and a collective at the end, in each forward of stage 1.
  double unpacking = 0;
  double closingCollective = 0;
  /// Each step is followed by an evaluation.
  bool evaluates = false;
  /// These three happen on the pipeline's second rank: before each cell, within each backward, and
  /// in the forwards of microbatch 3.
  double hostDelay = 0;
  double collective = 0;
  double pause = 0;
  /// Or else that collective is an all-reduce.
  bool isAllToAll = false;

  /// Each rank is on a host of its own, whose clock is so much ahead of the one before.
  double clockSkew = 0;
  /// Its rank r is rank r x `pipelines` + `pipeline` of the job.
  int pipelines = 1;
  int pipeline = 0;
};

/// Writes rank-N.json for each rank, and returns the paths.
std::vector<std::string> writeTraces(const FakeJob &job, const ScratchFolder &folder);

} // namespace schedc::test
