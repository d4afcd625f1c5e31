// What a costs file was made from. With it, the model can be split anew for another schedule.
#pragma once

#include "planner/pricing/StageLoads.h"
#include "simulator/Simulate.h"

namespace schedc::planner {

/// A model's priced pieces, the stages that they are split into, and where those live.
struct SplitModel {
  Workload workload;
  Split split;
  std::vector<int> rankOfStage;
  /// What each rank may use.
  double memoryLimit = Costs::unlimited;

  Costs costs() const;
  /// The whole training step, if the pipeline runs as `figures` say.
  double stepSeconds(const Figures &figures) const;
};

/// Writes a costs file that has the model's costs, and the model itself under the key "model".
void writeCosts(const SplitModel &model, llvm::raw_ostream &out);

/// The "model" of a costs file, if it has one. Its links are those of `costs`, the file's own.
llvm::Expected<std::optional<SplitModel>> readSplitModel(const SourcePtr &file, const Costs &costs);

} // namespace schedc::planner
