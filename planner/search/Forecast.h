// A quick estimate, for searches that need thousands.
#pragma once

#include "compiler/Source.h"
#include "planner/pricing/StageLoads.h"

namespace schedc::planner {

struct Forecast {
  double seconds = 0;
  /// For each rank, without its message buffers.
  std::vector<double> peaks;
};

class Forecaster {
public:
  using SourceRef = std::shared_ptr<const Source>;

  /// Simulates `source` itself.
  explicit Forecaster(SourceRef source)
      : microbatches(source->shape().microbatches), sample(std::move(source)) {}
  /// Simulates one schedule at two small numbers of microbatches, both past its warm-up, and
  /// carries the difference on to `microbatches`.
  Forecaster(SourceRef fewer, SourceRef more, int microbatches)
      : microbatches(microbatches), sample(std::move(more)), smallerSample(std::move(fewer)) {}

  Forecast operator()(const Workload &workload, const Split &split) const;
  /// Each rank's message buffers. They are slow to find, and change little with the split.
  std::vector<double> buffers(const Workload &workload, const Split &split) const;

  /// Its number of microbatches may be a sample's.
  const Shape &shape() const { return sample->shape(); }
  /// How many actions one forecast simulates.
  int64_t effort() const;

  const int microbatches;

private:
  SourceRef sample;
  SourceRef smallerSample;
};

} // namespace schedc::planner
