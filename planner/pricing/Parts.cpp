#include "planner/pricing/Parts.h"

#include <cmath>
#include <utility>

namespace schedc::planner {

Parts::Parts(const Pricer &pricer, Modules input, Modules normed) : pricer(pricer) {
  const double residual = pricer.residual;
  const double mask = pricer.training.model.hasDropout ? 1 : 0;
  Load sum{.activation = (half + mask) * residual, .retained = half * residual};
  pricer.addElementwise(sum, (3 * half + mask) * residual, (3 + 2 * mask) * half * residual);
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
    offloaded += std::exchange(part.activation, 0);
  }
  total.add(part);
}

Load Parts::tensorTraffic() const {
  Load load;
  // With sequence parallelism, the backward gathers the block's input again.
  pricer.addTensorTraffic(load, 2, pricer.training.hasSequenceParallelism ? 3 : 2);
  return load;
}

Load Parts::sum(bool waitsForGpu) const {
  Load load = total;
  // One block's activations are on their way out or back while another's are in use.
  load.workspace += rebuilt + 2 * offloaded;

  const CudaGraphs graphs = pricer.training.cudaGraphs;
  const double share = graphs == CudaGraphs::None   ? 1
                       : graphs == CudaGraphs::Full ? 0
                       : waitsForGpu                ? K[6]
                                                    : 0;
  const double launch = pricer.gpu.launchLatency * share;
  const double copy = offloaded / pricer.gpu.hostBandwidth;
  const auto waitOf = [&](double kernels, double launches) {
    const double host = launch * launches;
    const double p = 2 + K[7];
    const double launched = waitsForGpu ? std::pow(std::pow(kernels, p) + std::pow(host, p), 1 / p)
                                        : std::max(kernels, host);
    return std::max(launched, copy) - kernels;
  };
  const double forward = waitOf(load.forward, load.launches);
  const double backward = pricer.hasBackward() ? waitOf(load.input + load.weight,
                                                        (1 + K[8]) * load.launches + relaunches)
                                               : 0;
  load.forward += forward;
  load.input += backward;
  load.host += forward + backward;
  return load;
}

} // namespace schedc::planner
