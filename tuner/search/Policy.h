// The few numbers that decide how a draft is built.
#pragma once

#include "tuner/search/Random.h"

#include "llvm/ADT/ArrayRef.h"

#include <array>

namespace schedc::search {

enum class Trait : uint8_t {
  // Of a list schedule.

  /// How many microbatches the first stage may have in flight, and how that falls to the last.
  Depth,
  LastDepth,
  /// How much sooner a backward is due than a forward.
  BackwardBias,
  /// How much sooner an older microbatch is due.
  Seniority,
  /// How much of a W must fit before the next arrival, for it to run.
  Patience,
  /// Whether a backward waits until its stage has as many in flight as it may, as in 1F1B.
  Strictness,
  /// How slowly microbatches enter.
  Pace,
  /// The share of the microbatches whose backward is whole, where that is cheaper.
  Wholeness,

  // Of a periodic timetable.

  /// The share of an action's time in which no other may be booked.
  Rigidity,
  /// What is added to every hop, to absorb waits.
  Slack,
  /// How much longer than the shortest the first period to try is.
  Period,

  // Of an interleaved order.

  /// How many microbatches visit a chunk together.
  Group,
  /// How many more forwards a rank runs ahead than the next rank does.
  Slope,
  /// How long a microbatch takes from one chunk to the next, each way.
  ForwardStride,
  BackwardStride,

  // Of evictions.

  /// Which of the schedules that are known beforehand lends its order.
  Known,
  /// How many of each rank's stages, from the first, are meant to be evicted, and how far they run
  /// ahead of the others with their forwards and behind them with their backwards.
  Outer,
  Headstart,
  /// How much more room the order is built for than there is.
  Width,
  /// The share of a copy's time in which no other may be booked.
  CopyRigidity,
  /// Whether copies keep to a grid, which leaves no gap too short to use.
  Alignment,
  /// Whether a copy that the row has to wait for counts as done by then, so that it does not seem
  /// to hold up all later ones too.
  Forgiveness,
  /// How much an activation that is needed later is preferred to one that is quicker to copy.
  Foresight,
  /// How much sooner than needed a copy should end: to the host, and back.
  Lag,
  Lead,
  /// Whether an offload that costs no time comes before running a W early.
  Thrift,
  /// How late a copy may be before recomputing is the better choice.
  Tolerance,

  Count,
};

/// Each trait lies between 0 and 1.
class Policy {
public:
  /// With every trait in the middle.
  Policy() { traits.fill(0.5); }

  double operator[](Trait trait) const { return traits[static_cast<size_t>(trait)]; }
  double &operator[](Trait trait) { return traits[static_cast<size_t>(trait)]; }
  /// From `low` at 0 to `high` at 1.
  double between(Trait trait, double low, double high) const {
    return low + (high - low) * (*this)[trait];
  }

  static Policy drawn(Random &random) {
    Policy policy;
    for (double &trait : policy.traits)
      trait = random.fraction();
    return policy;
  }

  /// Two of `among` change on average: half of them by a nudge, and the others anew.
  Policy mutated(llvm::ArrayRef<Trait> among, Random &random) const {
    constexpr double nudge = 0.1;
    Policy policy = *this;
    do {
      double &trait = policy[among[random.below(static_cast<int>(among.size()))]];
      trait = random.chance(0.5) ? random.fraction()
                                 : std::clamp(trait + random.between(-nudge, nudge), 0.0, 1.0);
    } while (random.chance(0.5));
    return policy;
  }

private:
  std::array<double, static_cast<size_t>(Trait::Count)> traits;
};

} // namespace schedc::search
