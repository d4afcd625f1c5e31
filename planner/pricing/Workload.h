// What each piece of a model costs one GPU under a layout. docs/estimator.md has the formulas.
#pragma once

#include "planner/Training.h"
#include "planner/pricing/Load.h"

namespace schedc::planner {

/// Half of a layer: its mixer, or its MLP.
struct Block {
  Load usual;
  /// In a layer that is recomputed as a whole.
  Load recomputed;
};

struct Workload {
  /// Each kind of block once, and for each half of each layer its place among them.
  std::vector<Block> blocks;
  std::vector<uint16_t> blockOfHalf;
  /// As in `Recompute`.
  int recomputedLayers = 0;

  /// With the vision tower, if there is one.
  Load embedding;
  /// The layers of multi-token prediction. `head` has their losses.
  Load prediction;
  Load head;
  /// The state of the head's matrix, which `head` leaves out because it may be the embedding's.
  Load headTable;
  /// What passing its tensors on costs each stage.
  Load handover;
  bool isTied = false;
  /// The input of a layer, which is all that is needed to recompute it.
  double checkpoint = 0;
  /// Whether `Load::reduce` and `Load::gather` run beside a microbatch.
  bool overlapsReplicas = false;
  /// Whether a rank starts one forward more than its schedule says.
  bool runsOneAhead = false;

  /// The tensor between two stages, and the link that it crosses.
  double message = 0;
  double bandwidth = 0;
  double latency = 0;
  double hostBandwidth = 0;

  int layers() const { return static_cast<int>(blockOfHalf.size() / 2); }
  /// All that runs kernels.
  std::vector<Load *> pieces();
  /// A stage's layers: `halves` of them, starting with half number `first`.
  Load layersLoad(int first, int halves) const;
  /// The sum of all pieces, with the head's matrix only if it is not the embedding's. `stages`
  /// matters only where some of each stage's layers are recomputed.
  Load whole(int stages = 1) const;
};

Workload workloadOf(const Training &training, const Layout &layout);

struct PricedLayout {
  Layout layout;
  Workload workload;
};

} // namespace schedc::planner
