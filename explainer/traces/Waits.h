// What a rank was waiting for whenever it did not compute.
#pragma once

#include "explainer/traces/FindCells.h"
#include "simulator/TimedStep.h"

namespace schedc {

/// Spans that do not overlap, in order. Where the trace does not tell, there is none.
using Waits = std::vector<Span>;

/// For a rank that computes on the host. Its optimizer is the only `Work` here.
Waits waitsOnHost(const Trace &trace, llvm::ArrayRef<IssuedCell> cells);
/// For a rank that computes on a device. Every kernel but NCCL's is `Work` here.
Waits waitsOnDevice(const Trace &trace);

/// Those that reach into `window`.
llvm::ArrayRef<Span> waitsIn(const Waits &waits, Interval window);

/// How much of `window` each activity covers.
Delays delaysIn(const Waits &waits, Interval window);
/// The same for a time between actions, where the host has all that nothing else covers.
Delays delaysBetween(const Waits &waits, Interval window);

} // namespace schedc
