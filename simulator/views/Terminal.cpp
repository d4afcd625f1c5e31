#include "simulator/views/Terminal.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>
#include <numeric>

namespace schedc {
namespace {

/// One row of characters, each with the action behind it, if any.
struct Strip {
  Strip(int width, char filler) : letters(width, filler), actions(width) {}

  /// Writes `label` at `column` if it fits in `room`.
  bool put(int column, int room, llvm::StringRef label) {
    if (std::ssize(label) > std::min<int64_t>(room, std::ssize(letters) - column))
      return false;
    letters.replace(column, label.size(), label);
    return true;
  }

  std::string letters;
  std::vector<const Action *> actions;
};

class Painter {
public:
  Painter(const Timeline &timeline, TerminalStyle style, llvm::raw_ostream &out)
      : timeline(timeline), shape(timeline.program.shape), palette(shape), style(style), out(out),
        figures(figuresOf(timeline)),
        margin(static_cast<int>(text("rank {0} ", shape.ranks - 1).size())),
        bandWidth(std::max(style.columns - margin - 1, 10)) {
    constexpr int mostBands = 6;
    const Action longest{shape.stages() - 1, Pass::Forward, shape.microbatches - 1};
    const auto labelWidth = static_cast<double>(labelOf(longest).size());
    const double shortest = shortestCell(timeline);
    const double cellsLong = figures.makespan() / shortest;
    // Giving up the bar before each label is better than wrapping.
    const bool fitsOnlyTightly =
        (labelWidth + 1) * cellsLong > bandWidth && labelWidth * cellsLong <= bandWidth;
    scale = (fitsOnlyTightly ? labelWidth : labelWidth + 1) / shortest;
    if (scale * figures.makespan() > mostBands * bandWidth)
      scale = bandWidth / figures.makespan();
    width = std::max(columnOf(figures.makespan()), 1);
  }

  void paint() {
    out << titleOf(shape, timeline.program.provenance) << "; " << captionOf(figures) << '\n';
    std::vector<std::pair<std::string, Strip>> rows;
    rows.emplace_back("time", axis());
    const bool hasCopies = usesLane(timeline, Lane::Copy);
    const bool hasCollectives = usesLane(timeline, Lane::Collective);
    for (int rank = 0; rank < shape.ranks; ++rank) {
      rows.emplace_back(text("rank {0}", rank), cells(rank));
      if (hasCopies)
        rows.emplace_back("  copy", besideCells(rank, Lane::Copy));
      if (hasCollectives)
        rows.emplace_back("  coll", besideCells(rank, Lane::Collective));
    }
    if (Strip strip = phases(); !llvm::StringRef(strip.letters).trim().empty())
      rows.emplace_back("", std::move(strip));
    for (int begin = 0; begin < width; begin += bandWidth) {
      out << '\n';
      for (const auto &[name, strip] : rows)
        printBand(name, strip, begin);
    }
    printLegend();
  }

private:
  int columnOf(double time) const { return static_cast<int>(std::lround(time * scale)); }

  /// The stage goes without saying where each rank has one.
  std::string labelOf(Action action) const {
    return palette.chunks() > 1 ? action.str()
                                : letterOf(action.pass) + std::to_string(action.microbatch);
  }

  Strip axis() const {
    Strip strip(width, ' ');
    const double step = tickStep(12 / scale);
    for (int tick = 0; columnOf(tick * step) < width; ++tick) {
      const int column = columnOf(tick * step);
      strip.put(column, bandWidth - column % bandWidth, number(tick * step, 6));
    }
    return strip;
  }

  /// Copies, or collectives.
  Strip besideCells(int rank, Lane lane) const {
    Strip strip(width, ' ');
    for (const auto &[instruction, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
      const int begin = columnOf(time.start);
      const int room = std::min(columnOf(time.end), width) - begin;
      if (instruction.lane() != lane || room <= 0)
        continue;
      const bool isCopy = lane == Lane::Copy;
      if (isCopy)
        std::fill_n(strip.actions.begin() + begin, room, &instruction.step.action);
      const std::string label = isCopy ? labelOf(instruction.action()) : instruction.name();
      strip.put(begin, room, std::string(room, '-'));
      const char letter = isCopy                         ? letterOf(instruction.action().pass)
                          : instruction.op == Op::Gather ? 'g'
                                                         : 'r';
      if (!strip.put(begin, room, "|" + label) && !strip.put(begin, room, label))
        strip.put(begin, room, std::string(room, letter));
    }
    return strip;
  }

  Strip cells(int rank) const {
    Strip strip(width, '.');
    bool isSecondHalf = false;
    for (const auto &[instruction, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
      if (!isCell(instruction))
        continue;
      const int middle = columnOf(std::midpoint(time.start, time.end));
      const int begin = isSecondHalf ? middle : columnOf(time.start);
      const int room = (instruction.step.joinsNext ? middle : columnOf(time.end)) - begin;
      const std::string edge = std::exchange(isSecondHalf, instruction.step.joinsNext) ? "&" : "|";
      std::fill_n(strip.actions.begin() + begin, room, &instruction.step.action);
      strip.put(begin, room, std::string(room, ' '));
      const std::string label = labelOf(instruction.action());
      if (!strip.put(begin, room, edge + label) && !strip.put(begin, room, label))
        strip.put(begin, room, std::string(room, letterOf(instruction.action().pass)));
    }
    return strip;
  }

  Strip phases() const {
    Strip strip(width, ' ');
    for (const auto &[name, time] : phaseRuns(timeline, 0)) {
      const int room = columnOf(time.end) - columnOf(time.start);
      if (llvm::isASCII(name))
        strip.put(columnOf(time.start), room, "^" + printable(name));
    }
    return strip;
  }

  /// In the 256-colour palette, which nearly every terminal has.
  void setColour(std::optional<Colour> colour) {
    if (!style.hasColour)
      return;
    const auto level = [](int channel) {
      return channel < 48 ? 0 : std::max(1, (channel - 35) / 40);
    };
    const auto code = [&](Colour of) {
      return 16 + 36 * level(of.red) + 6 * level(of.green) + level(of.blue);
    };
    out << (colour ? text("\033[48;5;{0};38;5;{1}m", code(*colour), code(colour->ink()))
                   : "\033[0m");
  }

  void printBand(llvm::StringRef name, const Strip &strip, int begin) {
    out << llvm::left_justify(name, margin);
    const Action *current = nullptr;
    for (int column = begin; column < std::min(width, begin + bandWidth); ++column) {
      if (std::exchange(current, strip.actions[column]) != strip.actions[column])
        setColour(current ? std::optional(palette.of(*current)) : std::nullopt);
      out << strip.letters[column];
    }
    if (current)
      setColour(std::nullopt);
    out << '\n';
  }

  void printLegend() {
    out << '\n';
    for (const Pass pass : passesIn(timeline.program)) {
      if (!computes(pass) && (verbOf(pass).lane != Lane::Copy || !usesLane(timeline, Lane::Copy)))
        continue; // It takes no time, so it is not drawn.
      setColour(palette.of(pass, 0));
      out << letterOf(pass);
      setColour(std::nullopt);
      out << ' ' << verbOf(pass).meaning << "   ";
    }
    if (usesLane(timeline, Lane::Collective))
      out << "g gather   r reduce   ";
    out << ". idle" << (timeline.program.provenance.phases.size() > 1 ? "   ^ phase of rank 0" : "")
        << '\n';
  }

  const Timeline &timeline;
  const Shape &shape;
  const Palette palette;
  const TerminalStyle style;
  llvm::raw_ostream &out;
  const Figures figures;
  const int margin;
  const int bandWidth;
  /// Columns for each unit of time.
  double scale;
  int width;
};

} // namespace

void drawInTerminal(const Timeline &timeline, TerminalStyle style, llvm::raw_ostream &out) {
  Painter(timeline, style, out).paint();
}

} // namespace schedc
