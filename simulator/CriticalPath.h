// What each action waited for, and the chain of those waits that decides the makespan.
#pragma once

#include "compiler/Tables.h"
#include "simulator/Simulate.h"

namespace schedc {

/// A value that comes to an action from beside its row: a message, or the end of a copy.
struct Arrival {
  Action maker;
  double time;
};

/// For each action, the one of those that came last.
ActionTable<std::optional<Arrival>> latestArrivals(const Timeline &timeline);

/// From the first action to the last. Each one waited for the one before it, either as the
/// previous action on its lane or as the maker of what it reads.
std::vector<Action> criticalPath(const Timeline &timeline);

} // namespace schedc
