// A weight whose gradient lies in a flat tensor for the length of a step, so that a collective
// needs no copy of it.
#pragma once

#include <ATen/core/Tensor.h>

namespace schedc {

struct PlacedGradient {
  /// Points the gradient at `view`, which starts as zeros unless it `keepsEarlier` gradients.
  PlacedGradient(at::Tensor owner, const at::Tensor &view, bool keepsEarlier);

  /// Before the collective: brings back a gradient that a backward has replaced, and not added to.
  void collect() const;
  /// Whether this replica has a gradient for the weight, from this step or an earlier one.
  bool isUsed() const;

  at::Tensor weight;
  at::Tensor place;
  bool hadGradient;
};

at::ScalarType gradientTypeOf(const at::Tensor &weight);

/// Whether `weight`'s gradient is a dense tensor in `flat`'s storage.
bool hasGradientIn(const at::Tensor &weight, const at::Tensor &flat);

} // namespace schedc
