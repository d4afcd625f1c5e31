// From the actions that each rank ran to a verified schedule.
#pragma once

#include "compiler/proof/VerifySchedule.h"

#include <set>

namespace schedc {

/// `edges` are the pairs of stages that were seen to exchange tensors. A trace does not show the
/// edges within a rank, so the stages are taken for a chain unless `edges` contradict that.
llvm::Expected<SoundSchedule> recoverSchedule(llvm::ArrayRef<std::vector<Step>> rows,
                                              const std::set<std::pair<int, int>> &edges);

} // namespace schedc
