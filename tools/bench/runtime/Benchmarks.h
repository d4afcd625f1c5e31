// The runtime's benchmarks. Each prints its own results.
#pragma once

#include "schedc/Pipeline.h"

namespace schedc::bench {

/// The executor's own time for each instruction, at several program lengths.
void overhead();
/// Simulated against measured step times, with stages of known duration.
void prediction();

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

} // namespace schedc::bench
