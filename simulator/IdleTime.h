// Divides each rank's idle time by its cause.
//
// The step is replayed with one cause after another taken away: the host, collectives, transfers,
// stragglers, and the differences between stages. Each is blamed for the idle time that goes with
// it. What is left is the schedule's own: filling and draining, and the order.
#pragma once

#include "simulator/TimedStep.h"

#include <numeric>

namespace schedc {

enum class Cause : uint8_t {
  FillAndDrain,
  UnequalStages,
  Order,
  Transfers,
  Collectives,
  Host,
  Straggler
};

struct CauseInWords {
  Cause cause;
  /// In JSON.
  llvm::StringLiteral key;
  llvm::StringLiteral name;
  llvm::StringLiteral meaning;
};

/// In the order of `Cause`.
inline constexpr auto causes = std::to_array<CauseInWords>({
    {Cause::FillAndDrain, "fill_and_drain", "fill and drain",
     "waiting for the first microbatch to arrive and the last to leave"},
    {Cause::UnequalStages, "unequal_stages", "unequal stages", "waiting for a slower stage"},
    {Cause::Order, "order", "order",
     "waits that the order of the actions adds, even with equal stages"},
    {Cause::Transfers, "transfers", "transfers",
     "tensors on their way between ranks, or to the host"},
    {Cause::Collectives, "collectives", "collectives", "gathers and reduces that no compute hides"},
    {Cause::Host, "host", "host", "Python, data loading and launching kernels"},
    {Cause::Straggler, "straggler", "straggler",
     "actions that take longer than their stage usually does"},
});

struct TimeByCause {
  /// In the order of `Cause`.
  std::array<double, causes.size()> times = {};

  double &operator[](Cause cause) { return times[static_cast<size_t>(cause)]; }
  double operator[](Cause cause) const { return times[static_cast<size_t>(cause)]; }
  double total() const { return std::reduce(times.begin(), times.end()); }
};

/// For each rank. No part is negative, and the parts add up to the rank's idle time.
std::vector<TimeByCause> idleTimeOf(const TimedStep &step);
inline std::vector<TimeByCause> idleTimeOf(const Timeline &timeline, bool isMeasured = false) {
  return idleTimeOf(timedStepOf(timeline, isMeasured));
}

/// How long `step` would take with `cause` alone taken away. The two causes that are the schedule's
/// own cannot be, so for them this is the step's length.
double lengthWithout(const TimedStep &step, Cause cause);

} // namespace schedc
