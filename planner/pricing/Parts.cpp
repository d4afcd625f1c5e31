#include "planner/pricing/Parts.h"

#include <cmath>
#include <utility>

namespace schedc::planner {
namespace {

/// For each launch of the forward. A matmul has two in the backward, and most other kernels one.
constexpr double backwardLaunches = 1.5;

} // namespace

Parts::Parts(const Pricer &pricer, Modules input, Modules normed) : pricer(pricer) {
  const double residual = pricer.residual;
  const double mask = pricer.training.model.hasDropout ? 1 : 0;
  const double all = residual * pricer.stream.residuals;
  Load sum{.activation = (half + mask) * all, .retained = half * residual};
  pricer.addElementwise(sum, (3 * half + mask) * all, (3 + 2 * mask) * half * all);
  add(sum, {}, input);

  Load norm{.activation = pricer.operandBytes * residual, .retained = half * residual};
  pricer.addElementwise(norm, 2 * half * residual, 5 * half * residual);
  add(norm, {Module::Layernorm}, normed);
}

void Parts::add(Load part, Modules recomputedBy, Modules offloadedBy) {
  const Layout &layout = pricer.layout;
  if (pricer.hasBackward() && layout.recompute.modules.hasAnyOf(recomputedBy)) {
    part.repeatForward();
    relaunches += part.launches;
    rebuilt += std::exchange(part.activation, 0);
  } else if (pricer.hasBackward() && layout.offloaded.hasAnyOf(offloadedBy)) {
    part.offloaded = std::exchange(part.activation, 0);
  }
  total.add(part);
}

Load Parts::tensorTraffic() const {
  Load load;
  // With sequence parallelism, the backward gathers the block's input again.
  pricer.addTensorTraffic(load, 2, pricer.training.hasSequenceParallelism ? 3 : 2);
  return load;
}

Load Parts::sum(bool isRouted) const {
  Load load = total;
  // One block's activations are on their way out or back while another's are in use.
  load.workspace += rebuilt + 2 * load.offloaded;

  const CudaGraphs graphs = pricer.training.cudaGraphs;
  const bool isCaptured =
      graphs == CudaGraphs::Full || (graphs == CudaGraphs::Partial && !isRouted);
  const double launch = isCaptured ? 0 : pricer.gpu.launchLatency;
  const double copy = load.offloaded / pricer.gpu.hostBandwidth;
  const auto waitOf = [&](double kernels, double launches) {
    // A host that runs ahead delays the GPU only if it is the slower. One that must wait for the
    // router's counts loses its lead in every layer, and the two then overlap only in part.
    const double host = launch * launches;
    return std::max(isRouted ? std::hypot(kernels, host) : host, std::max(kernels, copy)) - kernels;
  };
  const double forward = waitOf(load.forward, load.launches);
  const double backward =
      pricer.hasBackward()
          ? waitOf(load.input + load.weight, backwardLaunches * load.launches + relaunches)
          : 0;
  load.forward += forward;
  load.input += backward;
  load.host += forward + backward;
  return load;
}

} // namespace schedc::planner
