// Moves a batch to where a step needs it, and results back. All ranks of the mesh must call these.
// The root is pipeline rank `root` of replica 0. docs/runtime.md shows them at work.
#pragma once

#include "schedc/Batch.h"
#include "schedc/CompiledSchedule.h"
#include "schedc/Mesh.h"

namespace schedc {

/// Splits the root's `batch` evenly among the replicas, or throws. Of its replica's rows, each
/// rank with a stage that takes data gets the inputs, each with a loss the targets, and every rank
/// the extras, on the mesh's device.
Batch scatterBatch(const Mesh &mesh, const CompiledSchedule &schedule, const Batch &batch,
                   int root = 0);

/// Gives the root all microbatches' losses and outputs, replica after replica, and as `loss` the
/// mean of the replicas' losses. The other ranks get an empty result.
StepResult gatherResults(const Mesh &mesh, const CompiledSchedule &schedule,
                         const StepResult &result, int root = 0);

/// Gives the root everybody's `tensors`, at index `replica * ranks + rank`, and the others nothing.
std::vector<Tensors> gatherTensors(const Mesh &mesh, const Tensors &tensors, int root = 0);

} // namespace schedc
