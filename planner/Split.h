// Which layers each stage holds.
#pragma once

#include "compiler/Diagnostic.h"

namespace schedc::planner {

/// Stages take consecutive halves of layers: an attention, then an MLP, and so on. The first stage
/// also has the embedding and the last the head. Any stage may have no layer.
struct Split {
  std::vector<int> halves;
  /// The stage that has the prediction layers, if it is not the last.
  std::optional<int> predictionStage = {};

  auto operator<=>(const Split &) const = default;
  int stages() const { return static_cast<int>(halves.size()); }
  /// Whether it has something to do without layers. A search leaves no other stage empty.
  bool mayBeEmpty(int stage) const { return stage == 0 || stage == stages() - 1; }
  bool cutsLayers() const;
  /// Layers for each stage, as `parseSplit` takes them: "19.5,20.5,4*20".
  std::string str() const;
};

struct Run {
  int halves;
  int stages;
};

/// Groups equal neighbours, where there are enough of them to be worth a shorter spelling.
std::vector<Run> runsOf(llvm::ArrayRef<int> halves);

/// As many as the layers, the embedding and the head can fill.
inline int mostStages(int layers) { return layers + 2; }
/// Refuses more than that.
llvm::Error checkStageCount(int layers, int stages);

/// Whole layers, as equal in number as can be. Where some stages must have one fewer, the last is
/// the first of them, then the first, the second, and so on. Requires `checkStageCount`.
Split evenSplit(int layers, int stages);

/// Reads layers for each stage, where "3*2.5" stands for three stages of 2.5.
llvm::Expected<Split> parseSplit(llvm::StringRef list);

/// Refuses a split that does not give each of `layers` to exactly one of `stages`.
llvm::Error checkCovers(const Split &split, int layers, int stages);

} // namespace schedc::planner
