#include "runtime/Profile.h"

#include "compiler/formats/CostsJson.h"

#include "llvm/ADT/STLExtras.h"

#include <ranges>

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

  void add(Pass pass, double start, double end, int64_t bytes) {
    seconds[static_cast<size_t>(pass)].push_back(std::max(0.0, end - start));
    growth[static_cast<size_t>(pass)].push_back(static_cast<double>(bytes));
  }

  void add(Pass pass, const Measurement &measured) {
    if (pass == Pass::Forward)
      message = std::max(message, static_cast<double>(measured.messageBytes));
    if (!measured.isProbe) {
      add(pass, measured.start, measured.end, measured.growth);
    } else if (pass == Pass::Input) {
      add(Pass::Backward, measured.start, measured.end, measured.growth);
    } else if (pass == Pass::Backward) {
      add(Pass::Input, measured.start, measured.inputEnd, measured.inputGrowth);
      add(Pass::Weight, measured.inputEnd, measured.end, measured.growth - measured.inputGrowth);
    }
  }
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
  costs.backwardInput = seconds(Pass::Input, seconds(Pass::Backward, 0));
  costs.backwardWeight = seconds(Pass::Weight, 0);
  costs.backward = seconds(Pass::Backward, costs.backwardInput + costs.backwardWeight);
  costs.message = samples.message;
  costs.activation = knowsMemory ? std::max(0.0, growth(Pass::Forward)) : 0;
  costs.retained = knowsMemory ? std::max(0.0, costs.activation + growth(Pass::Input)) : 0;
  return costs;
}

} // namespace

void chooseProbes(const Program &program, int rank, int64_t earlierSteps,
                  std::vector<Measurement> &measurements) {
  if (program.shape.microbatches == 1 && earlierSteps % 2 == 0)
    return;
  // The places of each backward's first and last instruction, by stage and microbatch.
  std::map<int, std::map<int, std::pair<size_t, size_t>>> backwards;
  for (const auto &[index, each] : llvm::enumerate(program.ranks[rank].instructions))
    if (const Action action = each.action(); each.op == Op::Compute && action.pass != Pass::Forward)
      backwards[action.stage].try_emplace(action.microbatch, index, index).first->second.second =
          index;
  for (const auto &[stage, places] : backwards) {
    // The W that is nearest to its I changes the step least. Later microbatches are warmer.
    const auto [first, last] =
        std::ranges::min(places | std::views::reverse | std::views::values, {},
                         [](const auto &place) { return place.second - place.first; });
    measurements[first].isProbe = true;
    measurements[last].isProbe = true;
  }
}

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
    for (const auto &[rank, measurements] : llvm::zip(program.ranks, step))
      for (const auto &[each, measured] : llvm::zip(rank.instructions, measurements))
        if (each.op == Op::Compute)
          stages[each.action().stage].add(each.action().pass, measured);
  }

  Costs costs(program.shape.stages());
  costs.latency = median(latencies);
  for (int stage = 0; stage < program.shape.stages(); ++stage) {
    costs.stages[stage] = costsOf(stages[stage], knowsMemory);
    costs.stages[stage].staticMemory = staticBytes[stage];
  }
  return costs;
}

std::string textOf(const Costs &costs) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(costs, out);
  return json;
}

} // namespace schedc
