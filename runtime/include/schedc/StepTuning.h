// The option that gives every training step a schedule of its own.
#pragma once

#include "schedc/Mesh.h"

#include <optional>
#include <string>

namespace schedc {

/// What a microbatch's costs depend on. They may grow in proportion to its rows, and with the
/// square of its length at most.
struct MicrobatchSize {
  int64_t rows = 1;
  int64_t length = 1;

  auto operator<=>(const MicrobatchSize &) const = default;
};

/// The pipeline learns how time and memory depend on a microbatch's size. Before each training
/// step it searches for that batch's best order, and proves it. The schedule that the pipeline was
/// made with places the stages, and is where the search starts.
///
/// The schedule's costs and memory limit are then in seconds and bytes. With no limit, a step may
/// take what that schedule would if every microbatch were as large as the step's largest.
struct StepTuning {
  /// With the cost model and the microbatches' sizes, it decides each step's program.
  uint64_t seed = 0;
  /// Either is used only as far as the memory demands, and both are allowed if the schedule has
  /// them. Nothing is offloaded on the CPU.
  bool mayRecompute = false;
  bool mayOffload = false;
  std::optional<double> hostMemoryLimit = {};
  /// No backward is split into an I and a W. A stage that cannot split is never asked to.
  bool wholeBackward = false;
  /// So many steps are measured. After them, the cost model never changes.
  int learningSteps = 5;
  /// The text of an earlier `Pipeline::costModel`. With it, nothing is measured.
  std::string costModel = {};
  /// Groups whose collectives couple this pipeline to others, as tensor parallelism does. All those
  /// pipelines run one program, as the mesh's replicas do. A group's members must have the same
  /// rank in their pipelines, and list their groups in the same order. The pointers need to last
  /// only until the Pipeline is made.
  std::vector<c10d::ProcessGroup *> coupled = {};
};

/// What a tuned step ran, as the texts of two files that `schedc sim` and `schedc draw` take.
struct TunedStep {
  std::string program;
  std::string costs;
};

} // namespace schedc
