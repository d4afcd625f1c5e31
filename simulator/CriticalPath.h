// The chain of actions that decides the makespan.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

/// From the first action to the last. Each one waited for the one before it, either as the
/// previous action of its rank or as the maker of its input.
std::vector<Action> criticalPath(const Timeline &timeline);

} // namespace schedc
