// Turns measured steps into a timeline and into costs.
#pragma once

#include "runtime/execute/Executor.h"
#include "simulator/Simulate.h"

namespace schedc {

/// For each rank, a measurement for each of its instructions.
using MeasuredStep = std::vector<std::vector<Measurement>>;

double median(std::vector<double> samples, double ifEmpty = 0);

/// Marks one backward of each stage as a probe, so that a step times it both whole and split.
/// `earlierSteps` have been measured: a single microbatch takes the two forms in turn.
void chooseProbes(const Program &program, int rank, int64_t earlierSteps,
                  std::vector<Measurement> &measurements);

/// Starts at time 0. Ranks on different machines line up only as well as their clocks do.
Timeline timelineOf(const Program &program, const MeasuredStep &step);

/// Medians over all microbatches of `steps`, in seconds and bytes. If a stage's backward was never
/// timed whole, its B is I + W. If it was never timed split, its I is all of B. `staticBytes` is by
/// stage.
Costs costsOf(const ProvedProgram &proved, const std::vector<MeasuredStep> &steps,
              const std::vector<double> &staticBytes, bool knowsMemory);

/// What a costs file holds.
std::string textOf(const Costs &costs);

} // namespace schedc
