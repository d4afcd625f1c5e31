// Turns measured steps into a timeline and into costs.
#pragma once

#include "runtime/execute/Executor.h"
#include "simulator/Simulate.h"

namespace schedc {

/// For each rank, a measurement for each of its instructions.
using MeasuredStep = std::vector<std::vector<Measurement>>;

/// Starts at time 0. Ranks on different machines line up only as well as their clocks do.
Timeline timelineOf(const Program &program, const MeasuredStep &step);

/// Medians over all microbatches of `steps`, in seconds and bytes. Of B and its two halves, what
/// the program never runs is derived from what it does. `staticBytes` is by stage.
Costs costsOf(const Program &program, const std::vector<MeasuredStep> &steps,
              const std::vector<double> &staticBytes, bool knowsMemory);

} // namespace schedc
