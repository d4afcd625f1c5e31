// Puts a block together from parts, each of which may be recomputed or offloaded.
#pragma once

#include "planner/pricing/Pricer.h"

namespace schedc::planner {

class Parts {
public:
  /// Starts with what every block has: a norm before, and a residual sum after. `input` and
  /// `normed` name the modules whose offloading moves the norm's input and its output.
  Parts(const Pricer &pricer, Modules input, Modules normed);

  /// `part.activation` is what its kernels make and the backward reads. Recomputing one of
  /// `recomputedBy` runs them again, and offloading one of `offloadedBy` moves it to the host.
  void add(Load part, Modules recomputedBy = {}, Modules offloadedBy = {});
  /// The traffic around a pair of matrices that tensor neighbours share out.
  Load tensorTraffic() const;

  /// With the time that the GPU waits for the host. A block `isRouted` if it has experts.
  Load sum(bool isRouted = false) const;

private:
  const Pricer &pricer;
  Load total;
  double rebuilt = 0;
  double relaunches = 0;
};

} // namespace schedc::planner
