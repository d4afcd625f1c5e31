#include "planner/search/Forecast.h"

#include "compiler/lowering/Lower.h"
#include "compiler/timing/RunEagerly.h"
#include "planner/Estimate.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

Forecast Forecaster::operator()(const Workload &workload, const Split &split) const {
  const std::vector<Load> stages = stageLoads(workload, split, shape());
  const std::vector<Load> ranks = rankLoads(stages, shape());
  const Costs costs = costsOf(workload, stages, shape());
  const auto run = [&](const Source &source) -> Forecast {
    std::vector<double> ends(ranks.size());
    CollectivePlan collectives = planCollectives(*source.schedule(), collectivesCostedIn(costs));
    runEagerly(
        source.schedule(), costs, collectives,
        [&](int rank, Cell, Interval time) { ends[rank] = time.end; },
        [](const Step &, Message, Interval) {});
    return {stepSeconds(workload, ranks, ends),
            MemoryModel(source.schedule(), costs, {}, std::move(collectives)).peaks()};
  };

  Forecast result = run(*sample);
  if (!smallerSample)
    return result;
  const Forecast smaller = run(*smallerSample);
  const double reach = 1.0 * (microbatches - shape().microbatches) /
                       (shape().microbatches - smallerSample->shape().microbatches);
  result.seconds += reach * (result.seconds - smaller.seconds);
  for (const auto &[peak, smallerPeak] : llvm::zip(result.peaks, smaller.peaks))
    peak += reach * std::max(0.0, peak - smallerPeak);
  return result;
}

std::vector<double> Forecaster::buffers(const Workload &workload, const Split &split) const {
  const Costs costs = costsOf(workload, stageLoads(workload, split, shape()), shape());
  llvm::Expected<ProvedProgram> program = lower(*sample, costs);
  if (program)
    return bufferMemory(**program, costs);
  llvm::consumeError(program.takeError()); // The full estimate meets it again, and reports it.
  return std::vector<double>(shape().ranks);
}

int64_t Forecaster::effort() const {
  return std::ssize(sample->schedule()->steps) +
         (smallerSample ? std::ssize(smallerSample->schedule()->steps) : 0);
}

} // namespace schedc::planner
