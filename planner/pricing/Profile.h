// Measured times in place of estimated ones.
#pragma once

#include "planner/pricing/StageLoads.h"

namespace schedc::planner {

/// Seconds for each stage of a run, which may have had fewer layers than the model.
struct Profile {
  Costs measured;
  Split split;
};

/// Reads a costs file. `layersByStage` is what its stages held, in the form of `parseSplit`; if it
/// is empty, they held an even split of `layers`. A file with no lists is then taken to have
/// `stages`, and refused if that is not known.
llvm::Expected<Profile> loadProfile(llvm::StringRef path, llvm::StringRef layersByStage, int layers,
                                    std::optional<int> stages);

/// Layers take their times from the inner stages, and the embedding and the head what is left of
/// the outer two. With no inner stage, all pieces are scaled alike. Memory stays as estimated.
void applyProfile(const Profile &profile, Workload &workload);

} // namespace schedc::planner
