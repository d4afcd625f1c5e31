// The small models that all tests, and `schedc-train --model`, share.
#pragma once

#include "schedc/Pipeline.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace schedc::models {

/// Equal configurations give equal weights and equal data, in any thread or process.
struct Config {
  /// The model has enough layers for this many.
  int stages = 1;
  at::ScalarType type = at::kDouble;
  c10::Device device = c10::kCPU;
  int width = 8;
  /// What the language models learn. If it is empty, they learn the library's schedules.
  std::string_view text = {};
  /// For each stage, those with an edge to it. Empty for a chain.
  std::vector<std::vector<int>> stagesBefore = {};
};

/// With the stages and the edges of `schedule`.
Config configFor(const CompiledSchedule &schedule, c10::Device device);

/// Which data to make.
struct Draw {
  int rows;
  int seed = 0;
  /// For the models that take sequences.
  int length = 6;
};

struct Model {
  std::vector<Stage> layers;
  /// A mean over rows.
  Loss loss;
  std::function<Batch(Draw)> batch;
  /// As in Config. A model with edges has one layer for each stage.
  std::vector<std::vector<int>> stagesBefore = {};
};

/// The layers whose outputs `layer` takes.
std::vector<int> inputsOf(const Model &model, int layer);

struct Kind {
  llvm::StringRef name;
  /// What it puts to the test.
  llvm::StringRef summary;
  Model (*make)(const Config &);
  /// If not, it is for chains alone.
  bool followsEdges = false;
};

llvm::ArrayRef<Kind> registry();

/// Throws if there is no such model, or if it cannot follow the edges.
Model make(llvm::StringRef name, const Config &config);

} // namespace schedc::models
