#include "simulator/views/Terminal.h"

#include "simulator/views/Folding.h"
#include "simulator/views/TerminalBand.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

namespace schedc {
namespace {

/// For the bands. With the heading and the legend, that is one tall screen.
constexpr int linesOnScreen = 42;
constexpr int rowsInSummary = 32;
/// Even in full, since a gap can be any number of cells long.
constexpr int mostBandsEver = 2000;
/// Of "  12.5% idle".
constexpr int idleWidth = 12;
constexpr double rounding = 1e-9;

class Painter {
public:
  Painter(const Scene &scene, TerminalStyle style, llvm::raw_ostream &out)
      : scene(scene), style(style), out(out), cell(scene.shortCell()) {
    llvm::append_range(lanes, scene.sideLanes());
    for (const Panel &panel : scene.panels) {
      const Shape &shape = panel.shape();
      const Action last{shape.stages() - 1, Pass::Forward, shape.microbatches - 1};
      cellWidth =
          std::max(cellWidth, 1 + static_cast<int>(TerminalBand::labelOf(panel, last).size()));
    }
    fitMargin();
    const int cellsInBand = std::max(1, (style.columns - 1 - margin) / cellWidth - 1);
    bandTime = cellsInBand * cell;
    scale = cellWidth / cell;
    chooseSections();
  }

  void paint() {
    printHeading();
    for (const Section &section : sections) {
      if (section.isSummary)
        printSummary(section.time);
      else
        printActions(section.time);
    }
    printLegend();
    printNotes();
  }

private:
  void fitMargin() {
    for (const Panel &panel : scene.panels)
      for (const RankGroup group : groupsOf(panel, groupSize))
        margin = std::max(margin, 1 + static_cast<int>(group.name().size()));
  }

  double bandsFor(double length) const {
    return std::max(1.0, std::ceil(length / bandTime - rounding));
  }

  int bandsOnScreen() const {
    int lines = 3; // A blank one, the axis and the phases.
    for (const Panel &panel : scene.panels)
      lines += panel.shape().ranks * static_cast<int>(lanes.size()) + (panel.role.empty() ? 0 : 1);
    // A window is how to see the actions, so it gets its band however many ranks there are.
    return std::max(scene.hasWindow() ? 1 : 0, linesOnScreen / lines);
  }

  void chooseSections() {
    const double length = scene.window.length();
    const double bands = bandsFor(length);
    sections = {{scene.window}};
    if (scene.isFull && bands > mostBandsEver) {
      scale *= mostBandsEver / bands;
      bandTime *= bands / mostBandsEver;
    } else if (bands == 1 && scene.hasWindow()) {
      scale *= bandTime / length;
    } else if (scene.isFull || bands <= bandsOnScreen()) {
      bandTime = cell * std::ceil(length / cell / bands - rounding); // Equally long bands.
    } else if (!fold()) {
      sections = {{scene.window, /*isSummary=*/true}};
      groupSize = ranksInRow(scene, std::max(2, rowsInSummary / static_cast<int>(lanes.size())));
      fitMargin();
    }
  }

  bool fold() {
    sections = foldBetween(fillAndDrain(scene), scene.window,
                           [&](double length) { return bandsFor(length) * bandTime; });
    double bands = 0;
    for (const Section &section : sections)
      bands += section.isSummary ? 1 : bandsFor(section.time.length());
    return bands <= bandsOnScreen();
  }

  void printWrapped(llvm::StringRef words) {
    for (const std::string &line : wrapped(words, style.columns - 1))
      out << line << '\n';
  }

  void printHeading() {
    const std::string oneLine = scene.title + "; " + scene.headingOf(scene.panels.front());
    if (scene.panels.size() == 1 && std::cmp_less(columnsOf(oneLine), style.columns)) {
      out << oneLine << '\n';
      return;
    }
    printWrapped(scene.title);
    for (const Panel &panel : scene.panels)
      printWrapped(scene.headingOf(panel));
  }

  void printBand(const TerminalBand &band,
                 llvm::function_ref<TextRow(const Panel &, RankGroup, Lane)> rowOf) {
    out << '\n';
    printRow("time", band.axis(scene));
    for (const Panel &panel : scene.panels) {
      if (!panel.role.empty())
        out << panel.role << '\n';
      for (const RankGroup group : groupsOf(panel, groupSize)) {
        for (const Lane lane : lanes) {
          const std::string name =
              lane == Lane::Compute ? group.name() : "  " + nameOf(lane).take_front(4).str();
          printRow(name, rowOf(panel, group, lane));
        }
      }
      if (const TextRow phases = band.phases(panel);
          scene.panels.size() == 1 && !phases.letters.empty()) {
        hasPhases = true;
        printRow("", phases);
      }
    }
  }

  void printActions(Interval time) {
    const auto bands = static_cast<int>(bandsFor(time.length()));
    for (int index = 0; index < bands; ++index) {
      const double start = time.start + index * bandTime;
      TerminalBand band({start, index + 1 == bands ? time.end : start + bandTime}, scale,
                        cellWidth);
      printBand(band, [&](const Panel &panel, RankGroup group, Lane lane) {
        TextRow row = band.actions(panel, group.first, lane);
        hasOverlaps = hasOverlaps || llvm::is_contained(row.letters, '&');
        hasContinued = hasContinued || llvm::is_contained(row.letters, '<');
        return row;
      });
      hasShortened = hasShortened || band.hasShortenedLabels();
    }
  }

  void printSummary(Interval time) {
    const int width = std::max(10, style.columns - 1 - margin - idleWidth);
    const TerminalBand band(time, width / time.length(), 0);
    printBand(band, [&](const Panel &panel, RankGroup group, Lane lane) {
      return band.summary(panel, group, lane);
    });
  }

  /// In the 256-colour palette, which nearly every terminal has.
  std::string escapeFor(std::optional<Colour> colour) const {
    if (!style.hasColour)
      return "";
    const auto level = [](int channel) {
      return channel < 48 ? 0 : std::max(1, (channel - 35) / 40);
    };
    const auto code = [&](Colour of) {
      return 16 + 36 * level(of.red) + 6 * level(of.green) + level(of.blue);
    };
    return colour ? text("\033[48;5;{0};38;5;{1}m", code(*colour), code(colour->ink())) : "\033[0m";
  }

  void printRow(llvm::StringRef name, const TextRow &row) {
    out << llvm::left_justify(name, margin);
    std::optional<Colour> current;
    for (const auto &[letter, colour] : llvm::zip(row.letters, row.colours)) {
      if (std::exchange(current, colour) != colour)
        out << escapeFor(colour);
      out << letter;
    }
    out << (current ? escapeFor(std::nullopt) : "") << '\n';
  }

  void printLegend() {
    int used = 0;
    const auto add = [&](llvm::StringRef entry, std::optional<Colour> colour = {}) {
      const bool fits = used > 0 && used + 3 + std::ssize(entry) < style.columns;
      used = (fits ? used + 3 : 0) + static_cast<int>(entry.size());
      out << (fits ? "   " : "\n") << (colour ? escapeFor(colour) : "") << entry.front()
          << (colour ? escapeFor(std::nullopt) : "") << entry.drop_front();
    };
    // A summary has no letters, but it has the passes' colours.
    const bool hasActions = !sections.front().isSummary;
    for (const Pass pass : scene.passes()) {
      const bool takesTime = computes(pass) || (verbOf(pass).lane == Lane::Copy &&
                                                llvm::is_contained(lanes, Lane::Copy));
      if (takesTime && (hasActions || style.hasColour))
        add(text("{0} {1}", letterOf(pass), verbOf(pass).meaning),
            scene.panels.front().palette.of(pass, 0));
    }
    if (hasActions && llvm::is_contained(lanes, Lane::Collective)) {
      add("g gather");
      add("r reduce");
    }
    if (hasOverlaps)
      add("& overlapped with the action before");
    if (hasContinued)
      add("< began earlier");
    if (llvm::any_of(sections, std::mem_fn(&Section::isSummary))) {
      if (style.hasColour)
        add("  alternating passes", alternatingColour);
      for (const char *entry : TerminalBand::legendOfSummary())
        add(entry);
    }
    add(". idle");
    if (hasPhases)
      add("^ phase of rank 0");
    out << '\n';
  }

  void printNotes() {
    printWrapped(scene.noteOnWindow());
    for (const std::string &note : notesOnSummaries(scene, sections, {bandTime}))
      printWrapped(note);
    if (hasShortened)
      printWrapped("Some actions are too short for their labels. A narrow --window shows them.");
  }

  const Scene &scene;
  const TerminalStyle style;
  llvm::raw_ostream &out;
  /// The time of a short cell, which gets `cellWidth` columns: a bar and the longest label.
  const double cell;
  int cellWidth = 0;
  std::vector<Lane> lanes = {Lane::Compute};
  int groupSize = 1;
  int margin = 0;
  /// Of the bands that show actions: their time, and the columns for each unit of it.
  double bandTime;
  double scale;
  std::vector<Section> sections;
  /// What the legend and the notes have to explain.
  bool hasOverlaps = false;
  bool hasContinued = false;
  bool hasPhases = false;
  bool hasShortened = false;
};

} // namespace

llvm::Error drawInTerminal(const Scene &scene, TerminalStyle style, llvm::raw_ostream &out) {
  if (llvm::Error error = checkDrawable(scene.isFull ? scene.actionsInWindow() : 0))
    return error;
  Painter(scene, style, out).paint();
  return llvm::Error::success();
}

} // namespace schedc
