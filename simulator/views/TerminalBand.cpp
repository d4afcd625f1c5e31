#include "simulator/views/TerminalBand.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <numeric>

namespace schedc {
namespace {

char letterFor(double busy) {
  return busy > 0.98 ? '#' : busy > 0.75 ? '=' : busy > 0.25 ? '-' : '.';
}

struct Bar {
  Action action;
  Interval time;
  char edge;
};

/// A line of text cannot stack the actions of an overlapped cell, so they halve the time that both
/// claim. In a real run they may have times of their own.
std::vector<Bar> barsOf(const Timeline &timeline, int rank) {
  std::vector<Bar> bars;
  bool isSecondHalf = false;
  for (const auto &[instruction, time] :
       llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
    if (!isCell(instruction))
      continue;
    Bar bar = {instruction.action(), time, isSecondHalf ? '&' : '|'};
    if (isSecondHalf && time.start < bars.back().time.end) {
      bar.time.start = std::midpoint(time.start, std::min(time.end, bars.back().time.end));
      bars.back().time.end = bar.time.start;
    }
    bars.push_back(bar);
    isSecondHalf = instruction.step.joinsNext;
  }
  return bars;
}

} // namespace

void TextRow::write(int column, llvm::StringRef words) {
  letters.resize(std::max(letters.size(), column + words.size()), ' ');
  colours.resize(letters.size());
  letters.replace(column, words.size(), words);
}

void TextRow::fill(int begin, int end, char letter, std::optional<Colour> colour) {
  write(begin, std::string(end - begin, letter));
  std::fill(colours.begin() + begin, colours.begin() + end, colour);
}

TerminalBand::TerminalBand(Interval time, double scale, int overhang)
    : time(time), scale(scale), overhang(overhang),
      width(std::max(1, static_cast<int>(std::lround(time.length() * scale)))) {}

std::string TerminalBand::labelOf(const Panel &panel, Action action) {
  return panel.palette.chunks() > 1 ? action.str()
                                    : letterOf(action.pass) + std::to_string(action.microbatch);
}

int TerminalBand::columnOf(double moment) const {
  const double column = std::clamp((moment - time.start) * scale, 0.0, 1.0 * width + overhang);
  return static_cast<int>(std::lround(column));
}

TextRow TerminalBand::axis(const Scene &scene) const {
  constexpr double leastSpacing = 10;
  TextRow row;
  for (const double tick : scene.ticks(time, leastSpacing / scale)) {
    const std::string label = scene.tickInWords(tick);
    const int column = columnOf(tick);
    const bool isClear = row.letters.empty() || column > std::ssize(row.letters);
    if (isClear && column < width && column + std::ssize(label) <= width + overhang)
      row.write(column, label);
  }
  return row;
}

bool TerminalBand::addBar(TextRow &row, Interval bar, char filler, std::optional<Colour> colour,
                          llvm::ArrayRef<std::string> labels) const {
  const int begin = columnOf(bar.start);
  const int room = columnOf(bar.end) - begin;
  if (begin >= width)
    return true; // The next band has it.
  const auto *label =
      llvm::find_if(labels, [&](const std::string &each) { return std::ssize(each) <= room; });
  const int length = label == labels.end() ? 0 : static_cast<int>(label->size());
  row.fill(begin, begin + std::max(length, std::min(room, width - begin)), filler, colour);
  if (label != labels.end())
    row.write(begin, *label);
  return label == labels.begin();
}

void TerminalBand::addCell(TextRow &row, Interval cell, char edge, const Panel &panel,
                           Action action) {
  if (!reachesInto(cell, time))
    return;
  const std::string label = labelOf(panel, action);
  const Colour colour = panel.palette.of(action);
  if ((time.start - cell.start) * scale >= 0.5)
    addBar(row, cell, ' ', colour, {"<" + label, "<"});
  else if (!addBar(row, cell, ' ', colour, {edge + label, {edge, letterOf(action.pass)}, {edge}}))
    isShortened = true;
}

void TerminalBand::addBesideCells(TextRow &row, Interval bar, const Panel &panel,
                                  const Instruction &instruction) const {
  const Action action = instruction.action();
  const bool isCopy = instruction.lane() == Lane::Copy;
  const std::string label = isCopy ? labelOf(panel, action) : instruction.name();
  const char letter = isCopy ? letterOf(action.pass) : instruction.op == Op::Gather ? 'g' : 'r';
  const bool hasRoom = columnOf(bar.end) - columnOf(bar.start) > std::ssize(label);
  addBar(row, bar, hasRoom ? '-' : letter,
         isCopy ? std::optional(panel.palette.of(action)) : std::nullopt,
         {(bar.start < time.start ? "<" : "|") + label});
}

TextRow TerminalBand::actions(const Panel &panel, int rank, Lane lane) {
  TextRow row;
  if (lane == Lane::Compute) {
    row.fill(0, columnOf(panel.withinStep(time).end), '.');
    for (const Bar &bar : barsOf(panel.timeline(), rank))
      addCell(row, bar.time, bar.edge, panel, bar.action);
    return row;
  }
  for (const auto &[instruction, span] :
       llvm::zip(panel.timeline().program.ranks[rank].instructions, panel.timeline().times[rank]))
    if (instruction.lane() == lane && reachesInto(span, time))
      addBesideCells(row, span, panel, instruction);
  return row;
}

TextRow TerminalBand::phases(const Panel &panel) const {
  TextRow row;
  for (const auto &[name, run] : phaseRuns(panel.timeline(), 0)) {
    const std::string label = "^" + printable(name);
    const int column = columnOf(run.start);
    if (llvm::isASCII(name) && run.start >= time.start && column < width &&
        std::ssize(label) <= columnOf(run.end) - column)
      row.write(column, label);
  }
  return row;
}

TextRow TerminalBand::summary(const Panel &panel, RankGroup ranks, Lane lane) const {
  TextRow row;
  const std::vector<ColumnLoad> loads = summarise(panel, ranks, lane, time, width);
  const int end = std::min(width, columnOf(panel.withinStep(time).end));
  for (int column = 0; column < end; ++column) {
    const char letter = letterFor(loads[column].busy);
    if (letter != '.')
      row.fill(column, column + 1, letter, colourOf(loads[column], lane, panel));
    else if (lane == Lane::Compute)
      row.write(column, ".");
  }
  if (lane == Lane::Compute)
    row.write(width, text(" {0,6:P1} idle", idleShare(panel, ranks, time)));
  return row;
}

llvm::ArrayRef<const char *> TerminalBand::legendOfSummary() {
  static constexpr std::array entries = {"# busy", "= over 75% busy", "- over 25% busy"};
  return entries;
}

} // namespace schedc
