#include "simulator/Simulate.h"

#include "compiler/lowering/InsertCollectives.h"
#include "compiler/lowering/Lower.h"
#include "compiler/timing/Replay.h"
#include "compiler/timing/RunEagerly.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

template <typename Measure> double highest(const Figures &figures, Measure measure) {
  double result = 0;
  for (const RankFigures &rank : figures.ranks)
    result = std::max(result, measure(rank));
  return result;
}

void addCell(RankFigures &rank, Interval time) {
  rank.busy += time.length();
  rank.active = {std::min(rank.active.start, time.start), std::max(rank.active.end, time.end)};
}

/// The kinds that `costs` put a price on, and that the source does not spell out.
Collectives unwrittenCollectives(const Source &source, const Costs &costs) {
  Collectives kinds = collectivesCostedIn(costs);
  for (const std::vector<PlacedCollective> &row : source.writtenCollectives().ranks)
    for (const PlacedCollective &placed : row)
      (placed.instruction.op == Op::Reduce ? kinds.reduce : kinds.shard) = false;
  return kinds;
}

/// Those that the source spells out, and the other kind where lowering would put it. Empty if the
/// costs give them neither time nor size.
CollectivePlan collectivesUnder(const Source &source, const Costs &costs) {
  if (collectivesCostedIn(costs) == Collectives{})
    return {};
  const Collectives added = unwrittenCollectives(source, costs);
  const CollectivePlan planned = planCollectives(*source.schedule(), added);
  const CollectivePlan &written = source.writtenCollectives();
  // Between the same two cells, a reduce goes before a release or a gather.
  const CollectivePlan &first = added.reduce ? planned : written;
  const CollectivePlan &second = added.reduce ? written : planned;
  CollectivePlan plan;
  for (int rank = 0; rank < source.shape().ranks; ++rank)
    std::ranges::merge(first.of(rank), second.of(rank),
                       std::back_inserter(plan.ranks.emplace_back()), {},
                       &PlacedCollective::position, &PlacedCollective::position);
  return plan;
}

bool queuesAsWritten(const Source &source, const Costs &costs) {
  return source.written() && costs.transfersTakeTime();
}

} // namespace

double Figures::makespan() const {
  return highest(*this, [](const RankFigures &rank) { return rank.active.end; });
}

double Figures::span() const {
  return highest(*this, [](const RankFigures &rank) { return rank.active.length(); });
}

double Figures::peakMemory() const {
  return highest(*this, [](const RankFigures &rank) { return rank.peakMemory; });
}

double Figures::peakHostMemory() const {
  return highest(*this, [](const RankFigures &rank) { return rank.peakHostMemory; });
}

double Figures::bubble() const {
  double busy = 0;
  for (const RankFigures &rank : ranks)
    busy += rank.busy;
  const double available = static_cast<double>(ranks.size()) * makespan();
  return available > busy ? 1 - busy / available : 0;
}

llvm::Expected<MemoryModel> memoryModelOf(const Source &source, const Costs &costs) {
  std::vector<double> buffers;
  if (costs.hasMessages()) {
    llvm::Expected<ProvedProgram> program = lower(source, costs);
    if (!program)
      return program.takeError();
    buffers = bufferMemory(**program, costs);
  }
  return MemoryModel(source.schedule(), costs, std::move(buffers), collectivesUnder(source, costs));
}

llvm::Expected<Timeline> timelineOf(const Source &source, const Costs &costs) {
  const CollectivePlan collectives = collectivesUnder(source, costs);
  if (!queuesAsWritten(source, costs)) {
    Timeline timeline = insertTransfers(source.schedule(), costs, collectives);
    insertCollectives(timeline, collectives, costs);
    return timeline;
  }
  // A program file that lacks no collectives stays as it is, and all others get them below.
  const bool hasOwn =
      source.isProgramFile() && unwrittenCollectives(source, costs) == Collectives{};
  llvm::Expected<ProvedProgram> program =
      lower(source, costs, hasOwn ? std::nullopt : std::optional(Collectives{}));
  if (!program)
    return program.takeError();
  Timeline timeline{**program, replay(**program, costs)};
  if (!hasOwn && !collectives.empty()) {
    insertCollectives(timeline, collectives, costs);
    timeline.times = replay(timeline.program, costs);
  }
  return timeline;
}

Figures figuresOf(const Timeline &timeline) {
  Figures figures{std::vector<RankFigures>(timeline.program.shape.ranks)};
  for (auto &&[rank, own, times] :
       llvm::zip(figures.ranks, timeline.program.ranks, timeline.times)) {
    double previousEnd = 0;
    for (const auto &[instruction, time] : llvm::zip(own.instructions, times)) {
      if (instruction.op == Op::Send) {
        ++figures.messages;
      } else if (instruction.op == Op::Reduce) {
        rank.active.end = std::max(rank.active.end, time.end);
      } else if (instruction.op == Op::Compute && computes(instruction.action().pass)) {
        // Both steps of an overlapped cell may claim the same time.
        addCell(rank, {std::max(time.start, previousEnd), time.end});
        previousEnd = time.end;
      }
    }
  }
  return figures;
}

llvm::Expected<Figures> simulate(const Source &source, const Costs &costs) {
  Figures figures{std::vector<RankFigures>(source.shape().ranks)};
  if (queuesAsWritten(source, costs) || collectivesCostedIn(costs) != Collectives{}) {
    llvm::Expected<Timeline> timeline = timelineOf(source, costs);
    if (!timeline)
      return timeline.takeError();
    figures = figuresOf(*timeline);
  } else {
    runEagerly(
        source.schedule(), costs, {},
        [&](int rank, Cell cell, Interval time) {
          if (computes(cell.front().action.pass))
            addCell(figures.ranks[rank], time);
        },
        [&](const Step &, Message, Interval) { ++figures.messages; });
  }

  llvm::Expected<MemoryModel> memory = memoryModelOf(source, costs);
  if (!memory)
    return memory.takeError();
  for (auto &&[rank, peak, onHost] :
       llvm::zip(figures.ranks, memory->peaks(), memory->hostPeaks())) {
    rank.peakMemory = peak;
    rank.peakHostMemory = onHost;
  }
  return figures;
}

} // namespace schedc
