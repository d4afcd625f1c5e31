// The flags that `estimate` and `plan` have in common.
#pragma once

#include "planner/Plan.h"
#include "tools/schedc/Cli.h"

namespace schedc {

struct TrainingFlags {
  /// Adds the flags, which fill in this object.
  void addTo(CLI::App &command);

  /// Reads the model and the GPU.
  llvm::Expected<planner::Training> load() const;
  /// Nothing without `--profile`. `stages` is as for `planner::loadProfile`.
  llvm::Expected<std::optional<planner::Profile>> loadProfile(int layers,
                                                              std::optional<int> stages) const;

  planner::Fixed fixed;
  std::optional<int> chunks;
  std::string profilePath;

private:
  std::string modelPath;
  std::string gpuName;
  std::optional<int> gpus;
  std::optional<int> globalBatch;
  std::optional<int> sequence;
  std::optional<planner::Precision> precision;
  bool lacksSequenceParallelism = false;
  bool lacksFlashAttention = false;
  std::string profileLayers;
};

/// "layers" or "half-layers".
std::optional<planner::Grain> grainNamed(llvm::StringRef word);

} // namespace schedc
