#include "runtime/Profile.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using Samples = std::vector<double>;

double median(Samples samples, double ifEmpty = 0) {
  if (samples.empty())
    return ifEmpty;
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

struct StageSamples {
  /// By pass.
  std::array<Samples, 4> seconds;
  std::array<Samples, 4> growth;
  double message = 0;
};

/// How long after its producer a cell started, where the cell's rank had nothing else to do.
void addLatencies(const Timeline &timeline, Samples &latencies) {
  const Program &program = timeline.program;
  ActionTable<double> endOf(program.shape, 0);
  for (const auto &[rank, times] : llvm::zip(program.ranks, timeline.times))
    for (const auto &[each, time] : llvm::zip(rank.instructions, times))
      if (each.op == Op::Compute)
        endOf[each.action()] = time.end;
  for (const auto &[rank, times] : llvm::zip(program.ranks, timeline.times)) {
    double freeAt = 0;
    for (const auto &[each, time] : llvm::zip(rank.instructions, times)) {
      if (each.op != Op::Compute)
        continue;
      if (each.reads != none && endOf[onward(each.action(), -1)] > freeAt)
        latencies.push_back(std::max(0.0, time.start - endOf[onward(each.action(), -1)]));
      freeAt = time.end;
    }
  }
}

StageCosts costsOf(const StageSamples &samples, bool knowsMemory) {
  const auto seconds = [&](Pass pass, double otherwise) {
    return median(samples.seconds[static_cast<size_t>(pass)], otherwise);
  };
  const auto growth = [&](Pass pass) { return median(samples.growth[static_cast<size_t>(pass)]); };
  StageCosts costs;
  costs.forward = seconds(Pass::Forward, 0);
  costs.backwardInput = seconds(Pass::Input, seconds(Pass::Backward, 0) / 2);
  costs.backwardWeight = seconds(Pass::Weight, seconds(Pass::Backward, 0) / 2);
  costs.backward = seconds(Pass::Backward, costs.backwardInput + costs.backwardWeight);
  costs.message = samples.message;
  costs.activation = knowsMemory ? std::max(0.0, growth(Pass::Forward)) : 0;
  costs.retained = knowsMemory ? std::max(0.0, costs.activation + growth(Pass::Input)) : 0;
  return costs;
}

} // namespace

Timeline timelineOf(const Program &program, const MeasuredStep &step) {
  double origin = Costs::unlimited;
  for (const auto &[rank, measurements] : llvm::zip(program.ranks, step))
    for (const auto &[each, measured] : llvm::zip(rank.instructions, measurements))
      if (each.op == Op::Compute)
        origin = std::min(origin, measured.start);

  Timeline timeline{program, {}};
  for (const std::vector<Measurement> &rank : step) {
    std::vector<Interval> &times = timeline.times.emplace_back();
    for (const Measurement &measured : rank) // A receive may be posted before any rank computes.
      times.push_back(
          {std::max(0.0, measured.start - origin), std::max(0.0, measured.end - origin)});
  }
  return timeline;
}

Costs costsOf(const Program &program, const std::vector<MeasuredStep> &steps,
              const std::vector<double> &staticBytes, bool knowsMemory) {
  std::vector<StageSamples> stages(program.shape.stages());
  Samples latencies;
  for (const MeasuredStep &step : steps) {
    addLatencies(timelineOf(program, step), latencies);
    for (const auto &[rank, measurements] : llvm::zip(program.ranks, step)) {
      for (const auto &[each, measured] : llvm::zip(rank.instructions, measurements)) {
        if (each.op != Op::Compute)
          continue;
        StageSamples &samples = stages[each.action().stage];
        const auto pass = static_cast<size_t>(each.action().pass);
        samples.seconds[pass].push_back(std::max(0.0, measured.end - measured.start));
        samples.growth[pass].push_back(static_cast<double>(measured.growth));
        if (each.action().pass == Pass::Forward)
          samples.message = std::max(samples.message, static_cast<double>(measured.messageBytes));
      }
    }
  }

  Costs costs(program.shape.stages());
  costs.latency = median(latencies);
  for (int stage = 0; stage < program.shape.stages(); ++stage) {
    costs.stages[stage] = costsOf(stages[stage], knowsMemory);
    costs.stages[stage].staticMemory = staticBytes[stage];
  }
  return costs;
}

} // namespace schedc
