// The schedules that tuned steps need and no search gives.
#pragma once

#include "compiler/Source.h"

namespace schedc {

/// What an action becomes: the letters of passes of its stage and microbatch, such as "RIW".
using Spelling = llvm::function_ref<std::string(Action)>;

/// One microbatch at a time, or one sequence of slices, which takes the least memory. `spell` gets
/// each F and each B.
Source oneAtATime(const Shape &shape, Spelling spell);

/// The actions of `schedule`, of which none overlap. A stage for which `isWhole` is set has a B in
/// the place of each I, and no W.
Source withWholeStages(const Schedule &schedule, const std::vector<bool> &isWhole);

} // namespace schedc
