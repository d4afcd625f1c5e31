#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace schedc {

using Tensors = std::vector<at::Tensor>;

/// A step's data, or one microbatch of it. A rank may leave out what its stages do not use.
struct Batch {
  /// For the first stage, and any other that has no edge in.
  Tensors inputs = {};
  /// For the loss, on the ranks of the last stage and of any other that has no edge out.
  Tensors targets = {};
  /// Appended to the inputs of every stage on this rank, without travelling: masks, positions.
  Tensors extras = {};
};

/// Cuts every tensor along its first dimension into `count` parts, as even as can be: 8 rows
/// become 3, 3 and 2. A tensor with no dimensions goes whole into every part.
std::vector<Batch> split(const Batch &batch, int count);

/// `count` pieces of sequences: it splits the rows into `count / slices` parts, and each of those
/// along its second dimension into `slices`. A tensor with no such dimension is in every piece.
std::vector<Batch> splitIntoSlices(const Batch &batch, int count, int slices);

/// What a step gives on the last stage's rank. On the others it is empty. With copies, or with
/// several losses, each rank that has a loss gets its own part, and `gatherResults` adds them up.
struct StepResult {
  /// The loss of this replica's whole batch, before `StepOptions::scale`.
  at::Tensor loss = {};
  /// Each microbatch's loss, in microbatch order.
  Tensors losses = {};
  /// Each microbatch's outputs, if they were kept.
  std::vector<Tensors> outputs = {};
};

} // namespace schedc
