#include "runtime/Profile.h"

#include "compiler/formats/CostsJson.h"

#include "llvm/ADT/STLExtras.h"

#include <ranges>

namespace schedc {
namespace {

using Samples = std::vector<double>;

struct StageSamples {
  /// By pass.
  std::array<Samples, verbs.size()> seconds;
  std::array<Samples, verbs.size()> growth;
  /// The growth of a forward that has an R.
  Samples checkpoint;
  double message = 0;

  void add(Pass pass, double start, double end, int64_t bytes) {
    seconds[static_cast<size_t>(pass)].push_back(std::max(0.0, end - start));
    growth[static_cast<size_t>(pass)].push_back(static_cast<double>(bytes));
  }

  void add(Pass pass, const Measurement &measured, bool isRecomputed) {
    if (pass == Pass::Forward)
      message = std::max(message, static_cast<double>(measured.messageBytes));
    if (pass == Pass::Forward && isRecomputed) {
      seconds[static_cast<size_t>(pass)].push_back(std::max(0.0, measured.end - measured.start));
      checkpoint.push_back(static_cast<double>(measured.growth));
    } else if (!measured.isProbe) {
      add(pass, measured.start, measured.end, measured.growth);
    } else if (pass == Pass::Input) {
      add(Pass::Backward, measured.start, measured.end, measured.growth);
    } else if (pass == Pass::Backward) {
      add(Pass::Input, measured.start, measured.inputEnd, measured.inputGrowth);
      add(Pass::Weight, measured.inputEnd, measured.end, measured.growth - measured.inputGrowth);
    }
  }
};

/// How long after its last producer a cell started, where the cell's rank had nothing else to do.
void addLatencies(const Timeline &timeline, Samples &latencies) {
  const Program &program = timeline.program;
  ActionTable<double> endOf(program.shape, 0);
  for (const auto &[rank, times] : llvm::zip(program.ranks, timeline.times))
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times))
      if (instruction.op == Op::Compute)
        endOf[instruction.action()] = time.end;
  for (const auto &[rank, times] : llvm::zip(program.ranks, timeline.times)) {
    double freeAt = 0;
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      if (instruction.op != Op::Compute || instruction.lane() != Lane::Compute)
        continue;
      double madeAt = 0;
      for (const Message message : program.messagesReadBy(instruction))
        madeAt = std::max(madeAt, endOf[message.producer]);
      if (madeAt > freeAt)
        latencies.push_back(std::max(0.0, time.start - madeAt));
      freeAt = time.end;
    }
  }
}

StageCosts costsOf(const StageSamples &samples, bool knowsMemory) {
  const auto seconds = [&](Pass pass, double otherwise) {
    return median(samples.seconds[static_cast<size_t>(pass)], otherwise);
  };
  const auto growth = [&](Pass pass, double otherwise = 0) {
    return median(samples.growth[static_cast<size_t>(pass)], otherwise);
  };
  const auto bytes = [&](double measured) { return knowsMemory ? std::max(0.0, measured) : 0; };
  StageCosts costs;
  costs.forward = seconds(Pass::Forward, 0);
  costs.backwardInput = seconds(Pass::Input, seconds(Pass::Backward, 0));
  costs.backwardWeight = seconds(Pass::Weight, 0);
  costs.backward = seconds(Pass::Backward, costs.backwardInput + costs.backwardWeight);
  if (!samples.checkpoint.empty())
    costs.recompute = seconds(Pass::Recompute, 0);
  costs.message = samples.message;
  costs.checkpoint = bytes(median(samples.checkpoint));
  costs.activation = bytes(growth(Pass::Forward, costs.checkpoint + growth(Pass::Recompute)));
  costs.retained = bytes(costs.activation + growth(Pass::Input));
  return costs;
}

} // namespace

double median(Samples samples, double ifEmpty) {
  if (samples.empty())
    return ifEmpty;
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

void chooseProbes(const Program &program, int rank, int64_t earlierSteps,
                  std::vector<Measurement> &measurements) {
  if (program.shape.microbatches == 1 && earlierSteps % 2 == 0)
    return;
  // The places of each backward's first and last instruction, by stage and microbatch.
  std::map<int, std::map<int, std::pair<size_t, size_t>>> backwards;
  for (const auto &[index, instruction] : llvm::enumerate(program.ranks[rank].instructions))
    if (const Action action = instruction.action();
        instruction.op == Op::Compute &&
        (action.verb().flow == Flow::Backward || action.pass == Pass::Weight))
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
    for (const auto &[instruction, measured] : llvm::zip(rank.instructions, measurements))
      if (instruction.op == Op::Compute)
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

Costs costsOf(const ProvedProgram &proved, const std::vector<MeasuredStep> &steps,
              const std::vector<double> &staticBytes, bool knowsMemory) {
  const Program &program = *proved;
  Samples hostBandwidths;
  // For each overlapped cell that its stage ran as one: its halves, and its time.
  std::vector<std::pair<std::array<Step, 2>, double>> overlapped;
  std::vector<StageSamples> stages(program.shape.stages());
  Samples latencies;
  for (const MeasuredStep &step : steps) {
    addLatencies(timelineOf(program, step), latencies);
    for (const auto &[rank, measurements] : llvm::zip(program.ranks, step)) {
      for (const auto &[index, instruction, measured] :
           llvm::enumerate(rank.instructions, measurements)) {
        const Action action = instruction.action();
        const double length = measured.end - measured.start;
        if (instruction.lane() == Lane::Copy && measured.messageBytes > 0 && length > 0)
          hostBandwidths.push_back(static_cast<double>(measured.messageBytes) / length);
        else if (measured.isOverlapped && instruction.step.joinsNext)
          overlapped.push_back({{instruction.step, rank.instructions[index + 1].step}, 2 * length});
        else if (instruction.op == Op::Compute && !measured.isOverlapped)
          stages[action.stage].add(action.pass, measured,
                                   proved.schedule().has(action.as(Pass::Recompute)));
      }
    }
  }

  Costs costs(program.shape.stages());
  costs.timeUnit = units::seconds;
  costs.memoryUnit = units::bytes;
  costs.latency = median(latencies);
  costs.hostBandwidth = median(hostBandwidths, Costs::unlimited);
  for (int stage = 0; stage < program.shape.stages(); ++stage) {
    costs.stages[stage] = costsOf(stages[stage], knowsMemory);
    costs.stages[stage].staticMemory = staticBytes[stage];
  }
  Samples overlaps;
  for (const auto &[cell, length] : overlapped)
    if (const double inTurn = costs.timeOf(Cell(cell)); inTurn > 0)
      overlaps.push_back(length / inTurn);
  costs.overlap = median(overlaps, 1);
  return costs;
}

std::string textOf(const Costs &costs) {
  std::string json;
  llvm::raw_string_ostream out(json);
  writeCosts(costs, out);
  return json;
}

} // namespace schedc
