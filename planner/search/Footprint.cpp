#include "planner/search/Footprint.h"

#include "compiler/lowering/PlanCollectives.h"
#include "compiler/timing/RunEagerly.h"
#include "planner/pricing/StageLoads.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {

void Footprint::Peak::findMean() {
  mean = {};
  for (const InFlight &stage : stages) {
    mean.activations += stage.activations / stages.size();
    mean.retained += stage.retained / stages.size();
  }
}

Footprint::Peak Footprint::peakOf(const Schedule &schedule, const Load &sizes) {
  Peak peak{std::vector<InFlight>(schedule.shape.stages())};
  std::vector<InFlight> now = peak.stages;
  for (const auto &[rank, own] : llvm::enumerate(schedule.shape.stagesByRank())) {
    double held = 0;
    double most = 0;
    for (const Step &step : schedule.row(static_cast<int>(rank))) {
      const Verb &verb = step.action.verb();
      const auto change = [&](Value value) {
        return (verb.makes == value ? 1.0 : 0.0) - (verb.reads == value ? 1.0 : 0.0);
      };
      const InFlight added = {change(Value::Activation), change(Value::Retained)};
      now[step.action.stage].activations += added.activations;
      now[step.action.stage].retained += added.retained;
      held += added.bytesOf(sizes);
      if (held <= most)
        continue;
      most = held;
      for (const int stage : own)
        peak.stages[stage] = now[stage];
    }
  }
  peak.findMean();
  return peak;
}

Footprint::Footprint(const SoundSchedule &schedule)
    : shape(schedule->shape), candidates{peakOf(*schedule, {.activation = 4, .retained = 3}),
                                         peakOf(*schedule, {.activation = 1, .retained = 4})} {
  double end = 0;
  runEagerly(
      schedule, Costs(shape.stages()), {}, [&](int, Cell, Interval time) { end = time.end; },
      [](const Step &, Message, Interval) {});
  const double microbatchOnRank = 3.0 * shape.stages() / shape.ranks;
  idle = end / microbatchOnRank - shape.microbatches;
}

Footprint Footprint::stretchedTo(int microbatches) const {
  Footprint stretched = *this;
  stretched.shape.microbatches = microbatches;
  for (Peak &peak : stretched.candidates) {
    for (InFlight &stage : peak.stages)
      if (stage.activations == shape.microbatches) // It holds them all, as under GPipe.
        stage.activations = microbatches;
    peak.findMean();
  }
  return stretched;
}

double Footprint::gatheredShare() const {
  return std::min(1.0, 1.0 * defaultGatheredStages * shape.ranks / shape.stages());
}

std::vector<double> Footprint::peaks(llvm::ArrayRef<Load> stages) const {
  struct Rank {
    double weights = 0;
    double workspace = 0;
    std::array<double, 2> inFlight = {};
  };
  std::vector<Rank> ranks(shape.ranks);
  for (const auto &[stage, load] : llvm::enumerate(stages)) {
    Rank &rank = ranks[shape.rankOfStage[stage]];
    rank.weights += load.state + gatheredShare() * load.unsharded;
    rank.workspace = std::max(rank.workspace, load.workspace);
    for (const auto &[bytes, peak] : llvm::zip(rank.inFlight, candidates))
      bytes += peak.stages[stage].bytesOf(load);
  }
  std::vector<double> peaks;
  peaks.reserve(ranks.size());
  for (const Rank &rank : ranks)
    peaks.push_back(allocatedPerByte *
                    (rank.weights + rank.workspace + std::ranges::max(rank.inFlight)));
  return peaks;
}

double Footprint::meanPeak(const Load &rank) const {
  return allocatedPerByte *
         (rank.state + gatheredShare() * rank.unsharded + rank.workspace +
          std::max(candidates[0].mean.bytesOf(rank), candidates[1].mean.bytesOf(rank)));
}

} // namespace schedc::planner
