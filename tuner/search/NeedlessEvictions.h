// Takes back the evictions that the room does not call for.
#pragma once

#include "tuner/Solution.h"
#include "tuner/search/SearchSpace.h"

namespace schedc::search {

/// Tries them in a random order. Returns whether there was one.
bool undoNeedlessEvictions(const SearchSpace &space, Draft &draft, Random &random);

/// The same for a solution that fits. The result fits too, and is no slower.
llvm::Expected<Solution> withoutNeedlessEvictions(Solution solution, const ActionGraph &graph);

} // namespace schedc::search
