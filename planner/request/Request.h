// What a user tells both `estimate` and `plan`. An empty member was not given.
#pragma once

#include "planner/pricing/Profile.h"
#include "planner/request/Flags.h"
#include "planner/search/Layouts.h"
#include "planner/search/SearchSplit.h"

namespace schedc::planner {

/// What becomes a `Training`.
struct TrainingRequest {
  std::string modelPath;
  /// The text of a config, in place of `modelPath`.
  SourcePtr config;
  /// In place of either.
  std::optional<Model> model;
  std::string familyPath;
  std::string gpu;
  std::optional<int> gpus;
  std::optional<int> globalBatch;
  std::optional<int> sequence;
  std::optional<Precision> precision;
  std::optional<bool> hasSequenceParallelism;
  std::optional<bool> hasFlashAttention;
  std::optional<Dispatcher> dispatcher;
  std::optional<CudaGraphs> cudaGraphs;
  std::optional<int> predictionLayers;
  int loraRank = 0;
  int frozenLayers = 0;
  int imageTokens = 0;

  bool namesModel() const { return model || config || !modelPath.empty(); }
};

struct LayoutRequest {
  Fixed fixed = {};
  std::optional<int> chunks = {};
  std::string profilePath = {};
  std::string profileLayers = {};
};

Flags flagsOf(TrainingRequest &training, LayoutRequest &layout);

/// Requires `namesModel`.
llvm::Expected<Model> loadModel(const TrainingRequest &request);

/// Reads the model and the GPU.
llvm::Expected<Training> loadTraining(const TrainingRequest &request);

/// Gives `model` so many prediction layers. If it has none to copy, they are like its last layer.
void setPredictionLayers(Model &model, int count);

/// Nothing without `--profile`. `stages` is as for the other `loadProfile`.
llvm::Expected<std::optional<Profile>> loadProfile(const LayoutRequest &request, int layers,
                                                   std::optional<int> stages);

/// Warns of the settings that can have no effect on this model, and returns `fixed` without those
/// for experts that it lacks.
Fixed effectivePartOf(Fixed fixed, const Training &training, Warnings &warnings);

/// "layers" or "half-layers".
std::optional<Grain> grainNamed(llvm::StringRef word);

} // namespace schedc::planner
