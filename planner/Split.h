// Which layers each stage holds, and what that costs it.
#pragma once

#include "compiler/Costs.h"
#include "planner/Workload.h"

namespace schedc::planner {

/// Stages take consecutive halves of layers: an attention, then an MLP, and so on. The first stage
/// also has the embedding and the last the head, so these two alone may have no layer.
struct Split {
  std::vector<int> halves;

  auto operator<=>(const Split &) const = default;
  int stages() const { return static_cast<int>(halves.size()); }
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

/// Refuses more stages than the layers, the embedding and the head can fill.
llvm::Error checkStageCount(int layers, int stages);

/// Whole layers, as equal in number as can be. Where some stages must have one fewer, the last is
/// the first of them, then the first, the second, and so on. Requires `checkStageCount`.
Split evenSplit(int layers, int stages);

/// Reads layers for each stage, where "3*2.5" stands for three stages of 2.5.
llvm::Expected<Split> parseSplit(llvm::StringRef list);

/// Refuses a split that does not give each of `layers` to exactly one of `stages`.
llvm::Error checkCovers(const Split &split, int layers, int stages);

/// The layers alone: `halves` of them, starting with half number `first`.
Load layersLoad(const Workload &workload, int first, int halves);

/// The head, with its matrix unless it can use the embedding's.
Load headLoad(const Workload &workload, const Shape &shape);

std::vector<Load> stageLoads(const Workload &workload, const Split &split, const Shape &shape);
std::vector<Load> rankLoads(llvm::ArrayRef<Load> stages, const Shape &shape);

/// In seconds and bytes. A rank's workspace counts as static memory of its first stage.
Costs costsOf(const Workload &workload, llvm::ArrayRef<Load> stages, const Shape &shape);

} // namespace schedc::planner
