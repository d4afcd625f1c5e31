// Seeded tensors, from a generator of their own: ranks on threads must not share one.
#pragma once

#include "runtime/models/Models.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>

namespace schedc::models {

class Random {
public:
  Random(const Config &config, uint64_t seed)
      : generator(at::detail::createCPUGenerator(seed)),
        options(at::TensorOptions(config.device).dtype(config.type)) {}

  at::Tensor normal(at::IntArrayRef sizes) {
    return at::randn(sizes, generator, at::kDouble).to(options);
  }

  /// A parameter of `layer`, around `mean`.
  at::Tensor parameter(Stage &layer, at::IntArrayRef sizes, double spread, double mean = 0) {
    return layer.parameters.emplace_back(normal(sizes).mul(spread).add(mean).requires_grad_());
  }

  /// One that keeps the size of what it multiplies.
  at::Tensor matrix(Stage &layer, int64_t inputs, int64_t outputs) {
    return parameter(layer, {inputs, outputs}, 1 / std::sqrt(static_cast<double>(inputs)));
  }

private:
  at::Generator generator;
  at::TensorOptions options;
};

Model transformer(const Config &config);
Model tiedTransformer(const Config &config);
Model twoEncoders(const Config &config);
Model twoLosses(const Config &config);

} // namespace schedc::models
