#include "simulator/views/Summary.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

struct Work {
  Interval time;
  Pass pass;
};

/// With no overlap: both actions of an overlapped cell may claim the same time.
std::vector<Work> workOn(const Timeline &timeline, int rank, Lane lane) {
  std::vector<Work> work;
  for (const auto &[instruction, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    if (lane == Lane::Compute ? !isCell(instruction) : instruction.lane() != lane)
      continue;
    const double free = work.empty() ? 0 : work.back().time.end;
    work.push_back({clipped(time, {free, allTime.end}), instruction.action().pass});
  }
  return work;
}

/// Whether neither neighbour within `reach` is of another pass.
bool isWithinRun(llvm::ArrayRef<Work> work, size_t index, double reach) {
  const auto alternate = [&](const Work &first, const Work &second) {
    return first.pass != second.pass && second.time.start - first.time.end < reach;
  };
  const bool startsRun = index > 0 && alternate(work[index - 1], work[index]);
  const bool endsRun = index + 1 < work.size() && alternate(work[index], work[index + 1]);
  return !startsRun && !endsRun;
}

} // namespace

std::string RankGroup::name() const {
  return count == 1 ? text("rank {0}", first) : text("ranks {0}-{1}", first, first + count - 1);
}

int ranksInRow(const Scene &scene, int mostRows) {
  int ranks = 0;
  for (const Panel &panel : scene.panels)
    ranks += panel.shape().ranks;
  return (ranks + mostRows - 1) / mostRows;
}

std::vector<RankGroup> groupsOf(const Panel &panel, int ranksInRow) {
  std::vector<RankGroup> groups;
  for (int first = 0; first < panel.shape().ranks; first += ranksInRow)
    groups.push_back({first, std::min(ranksInRow, panel.shape().ranks - first)});
  return groups;
}

std::vector<ColumnLoad> summarise(const Panel &panel, RankGroup ranks, Lane lane, Interval time,
                                  int columns) {
  std::vector<ColumnLoad> loads(columns);
  const auto columnOf = [&](double moment) {
    return (moment - time.start) / time.length() * columns;
  };
  for (int rank = ranks.first; rank < ranks.first + ranks.count; ++rank) {
    const std::vector<Work> work = workOn(panel.timeline(), rank, lane);
    for (const auto &[index, item] : llvm::enumerate(work)) {
      const Interval shown = clipped(item.time, time);
      if (shown.length() <= 0)
        continue;
      const Interval covered = {columnOf(shown.start), columnOf(shown.end)};
      const auto pass = isWithinRun(work, index, time.length() / columns) ? std::optional(item.pass)
                                                                          : std::nullopt;
      for (auto column = static_cast<int>(covered.start); column < covered.end; ++column) {
        ColumnLoad &load = loads[column];
        load.pass = load.busy == 0 || load.pass == pass ? pass : std::nullopt;
        load.busy += clipped(covered, {1.0 * column, column + 1.0}).length() / ranks.count;
      }
    }
  }
  return loads;
}

Colour colourOf(ColumnLoad load, Lane lane, const Panel &panel) {
  if (lane == Lane::Collective)
    return collectiveColour;
  return load.pass ? panel.palette.of(*load.pass, 0) : alternatingColour;
}

double idleShare(const Panel &panel, RankGroup ranks, Interval time) {
  const Interval running = panel.withinStep(time);
  if (running.length() <= 0)
    return 0;
  return std::max(0.0, 1 - summarise(panel, ranks, Lane::Compute, running, 1).front().busy);
}

} // namespace schedc
