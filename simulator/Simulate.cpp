#include "simulator/Simulate.h"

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

double Figures::bubble() const {
  double busy = 0;
  for (const RankFigures &rank : ranks)
    busy += rank.busy;
  const double available = static_cast<double>(ranks.size()) * makespan();
  return available > busy ? 1 - busy / available : 0;
}

llvm::Expected<MemoryModel> memoryModelOf(const Source &source, const Costs &costs) {
  if (!costs.hasMessages())
    return MemoryModel(source.schedule(), costs);
  llvm::Expected<ProvedProgram> program = lower(source, costs);
  if (!program)
    return program.takeError();
  return MemoryModel(source.schedule(), costs, bufferMemory(**program, costs));
}

llvm::Expected<Timeline> timelineOf(const Source &source, const Costs &costs) {
  if (!queuesAsWritten(source, costs))
    return insertTransfers(source.schedule(), costs);
  llvm::Expected<ProvedProgram> program = lower(source, costs);
  if (!program)
    return program.takeError();
  return Timeline{**program, replay(**program, costs)};
}

Figures figuresOf(const Timeline &timeline) {
  Figures figures{std::vector<RankFigures>(timeline.program.shape.ranks)};
  for (int rank = 0; rank < timeline.program.shape.ranks; ++rank) {
    const std::vector<Instruction> &list = timeline.program.ranks[rank].instructions;
    double previousEnd = 0;
    for (const auto &[each, time] : llvm::zip(list, timeline.times[rank])) {
      figures.messages += each.op == Op::Send ? 1 : 0;
      // Both steps of an overlapped cell may claim the same time.
      if (each.op == Op::Compute)
        addCell(figures.ranks[rank],
                {std::max(time.start, std::exchange(previousEnd, time.end)), time.end});
    }
  }
  return figures;
}

llvm::Expected<Figures> simulate(const Source &source, const Costs &costs) {
  Figures figures{std::vector<RankFigures>(source.shape().ranks)};
  if (queuesAsWritten(source, costs)) {
    llvm::Expected<Timeline> timeline = timelineOf(source, costs);
    if (!timeline)
      return timeline.takeError();
    figures = figuresOf(*timeline);
  } else {
    runEagerly(
        source.schedule(), costs,
        [&](int rank, Cell, Interval time) { addCell(figures.ranks[rank], time); },
        [&](const Step &, Interval) { ++figures.messages; });
  }

  llvm::Expected<MemoryModel> memory = memoryModelOf(source, costs);
  if (!memory)
    return memory.takeError();
  for (auto &&[rank, peak] : llvm::zip(figures.ranks, memory->peaks()))
    rank.peakMemory = peak;
  return figures;
}

} // namespace schedc
