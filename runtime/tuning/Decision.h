// The notice in which the leader tells the other ranks what a tuned step runs.
#pragma once

#include "runtime/tuning/StepSearch.h"

namespace schedc {

std::string noticeOfDecision(const StepProgram &step);
std::string noticeOfRefusal(const Diagnostic &refusal);

/// Gives the leader's refusal, or its order, lowered and proved on this rank. Throws if that proof
/// fails, or if the program is not the leader's.
llvm::Expected<StepProgram> readDecision(llvm::StringRef notice, const Shape &shape,
                                         const RuntimeLowering &how);

} // namespace schedc
