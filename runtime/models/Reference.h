// The unsplit model: the truth that every pipeline is compared with. It uses plain autograd only.
#pragma once

#include "runtime/models/Models.h"

namespace schedc::models {

/// The stages that `schedule` gives to `rank`.
std::vector<Stage> stagesOf(const Model &model, const CompiledSchedule &schedule, int rank);

/// Their parameters, in the order of `Pipeline::parameters`.
Tensors parametersOf(const std::vector<Stage> &stages);

/// The last layer's outputs.
Tensors forwardUnsplit(const Model &model, const Batch &batch);
/// The sum of all its losses.
at::Tensor lossUnsplit(const Model &model, const Batch &batch);

/// Adds `scale` times the batch's gradients to the model's, and returns the loss.
at::Tensor stepUnsplit(const Model &model, const Batch &batch, double scale = 1);

/// The largest difference, as a share of the largest expected value. An undefined tensor counts as
/// zeros, and anything not finite as an infinite error.
double relativeError(const at::Tensor &actual, const at::Tensor &expected);

/// In float64, a larger error is a wrong gradient and not rounding.
inline constexpr double tolerance = 1e-10;

/// The worst `relativeError` between two lists of parameters' gradients.
double gradientError(const Tensors &actual, const Tensors &expected);

} // namespace schedc::models
