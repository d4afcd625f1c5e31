#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace schedc {

using Tensors = std::vector<at::Tensor>;

/// A step's data, or one microbatch of it. A rank may leave out what its stages do not use.
struct Batch {
  /// For the first stage.
  Tensors inputs = {};
  /// For the loss, on the last stage's rank.
  Tensors targets = {};
  /// Appended to the inputs of every stage on this rank, without travelling: masks, positions.
  Tensors extras = {};
};

/// Cuts every tensor along its first dimension into `count` parts, as even as can be: 8 rows
/// become 3, 3 and 2. A tensor with no dimensions goes whole into every part.
std::vector<Batch> split(const Batch &batch, int count);

/// What a step gives on the last stage's rank. On the others it is empty.
struct StepResult {
  /// The loss of this replica's whole batch, before `StepOptions::scale`.
  at::Tensor loss = {};
  /// Each microbatch's loss, in microbatch order.
  Tensors losses = {};
  /// Each microbatch's outputs, if they were kept.
  std::vector<Tensors> outputs = {};
};

} // namespace schedc
