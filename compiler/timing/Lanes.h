// The rule of time on one rank: work starts when its lane is free and what it reads has arrived.
#pragma once

#include "compiler/Verb.h"

#include <algorithm>

namespace schedc {

struct Interval {
  double start = 0;
  double end = 0;

  bool operator==(const Interval &) const = default;
  double length() const { return end - start; }
};

/// When each lane of a rank is free. The simulator and the tuner both keep time with it.
class Lanes {
public:
  double now(Lane lane = Lane::Compute) const { return freeAt[static_cast<size_t>(lane)]; }
  void holdUntil(Lane lane, double time) {
    freeAt[static_cast<size_t>(lane)] = std::max(now(lane), time);
  }

  /// Work starts once the row has reached it. On another lane than the compute's, it lets the row
  /// go on.
  Interval run(Lane lane, double readyAt, double length) {
    const double start = std::max({now(), now(lane), readyAt});
    freeAt[static_cast<size_t>(lane)] = start + length;
    return {start, start + length};
  }

  /// A transfer occupies the communication lanes of both ranks.
  Interval sendTo(Lanes &receiver, double madeAt, double length) {
    const double start =
        std::max({madeAt, now(Lane::Communication), receiver.now(Lane::Communication)});
    holdUntil(Lane::Communication, start + length);
    receiver.holdUntil(Lane::Communication, start + length);
    return {start, start + length};
  }

private:
  std::array<double, laneNames.size()> freeAt = {};
};

} // namespace schedc
