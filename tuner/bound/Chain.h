// The core's rules for a chain of stages, with F, B, I and W alone.
#pragma once

#include "compiler/Needs.h"
#include "tuner/Problem.h"

namespace schedc::chain {

/// F; B or I; and W.
inline constexpr int roleCount = roleOf(Pass::Weight) + 1;

/// The message that `action` gives to another rank, if it has one.
inline std::optional<Message> sentBy(const Shape &shape, Action action) {
  std::optional<Message> only;
  shape.forEachSent(action, [&](Message message) { only = message; });
  return only;
}

/// From the end of `producer` until its output has arrived, if the link is free.
inline double delayAfter(const TuningProblem &problem, Action producer) {
  const std::optional<Message> sent = sentBy(problem.shape, producer);
  return sent ? problem.delayOf(*sent) : 0;
}

template <typename Visit> void forEachNeed(const Shape &shape, Action action, Visit visit) {
  schedc::forEachNeed(
      shape, action, [](Action other) { return !needsVersion2(other.pass); }, visit);
}

} // namespace schedc::chain
