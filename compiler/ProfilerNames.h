// The names under which the runtime shows in torch.profiler, and by which `explain` finds it there.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace schedc {

/// Before an instruction's name, as in PyTorch: "PP:0F0".
inline constexpr llvm::StringLiteral profilerPrefix = "PP:";
/// The wait for an action's inputs, which is no part of the action's own range.
inline constexpr llvm::StringLiteral inputWaitName = "schedc:wait for inputs";

} // namespace schedc
