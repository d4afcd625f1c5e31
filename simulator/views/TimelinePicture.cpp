#include "simulator/views/TimelinePicture.h"

#include "simulator/views/PictureLayout.h"
#include "simulator/views/Summary.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <set>

namespace schedc {
namespace {

using Align = Canvas::Align;

constexpr double textSize = 9;
constexpr const char *idleColour = "#eeeeee";
constexpr const char *transferColour = "#444444";

/// The colours that a picture has used, apart from those of the passes.
using Legend = std::set<std::pair<std::string, std::string>>;

/// Paints one row within one section.
struct RowPainter {
  const Scene &scene;
  const PictureLayout &layout;
  Canvas &canvas;
  Legend &legend;
  const Panel &panel;
  const RankGroup ranks;
  const PlacedSection &section;
  const double top;

  void paint() const {
    if (const Interval running = panel.withinStep(section.time); running.length() > 0)
      canvas.addFill(boxOf(running, Lane::Compute), idleColour);
    if (section.isSummary) {
      paintSummary(Lane::Compute);
      for (const Lane lane : layout.sideLanes)
        paintSummary(lane);
    } else {
      paintInstructions();
    }
    if (layout.hasPhases)
      paintPhases();
  }

  Box boxOf(Interval time, Lane lane) const {
    Box box = {section.xOf(time.start), top, 0, layout.cellHeight};
    box.width = section.xOf(time.end) - box.left;
    if (const auto side = llvm::find(layout.sideLanes, lane); side != layout.sideLanes.end()) {
      box.height = layout.sideLaneHeight;
      box.top +=
          layout.cellHeight + box.height * static_cast<double>(side - layout.sideLanes.begin());
    }
    return box;
  }

  void paintInstructions() const {
    bool isSecondHalf = false;
    for (const auto &[instruction, time] :
         llvm::zip(panel.timeline().program.ranks[ranks.first].instructions,
                   panel.timeline().times[ranks.first])) {
      Box box = boxOf(time, instruction.lane());
      if (isCell(instruction)) {
        box.height /= instruction.step.joinsNext || isSecondHalf ? 2 : 1;
        box.top += isSecondHalf ? box.height : 0;
        isSecondHalf = instruction.step.joinsNext;
      }
      if (reachesInto(time, section.time))
        paintInstruction(instruction, time, box);
    }
  }

  void paintInstruction(const Instruction &instruction, Interval time, Box box) const {
    const std::string name = instruction.name();
    Canvas::Attributes look = {{"tooltip", text("{0}: {1}", name, scene.spanInWords(time))}};
    const bool hasLane =
        isCell(instruction) || llvm::is_contained(layout.sideLanes, instruction.lane());
    if (instruction.op == Op::Compute) {
      // An action that takes no time is a tick on the lower edge of the cells.
      if (!hasLane)
        box = {box.left - 0.5, top + 0.88 * box.height, 1, 0.24 * box.height};
      const Action action = instruction.action();
      const std::string number = std::to_string(action.microbatch);
      addLabelled(name, box, panel.palette.of(action), {letterOf(action.pass) + number, number},
                  look);
    } else if (hasLane) {
      legend.emplace("collective", collectiveColour.hex());
      addLabelled("", box, collectiveColour, {name}, look);
    } else if (instruction.isTransfer() && time.length() > 0 && layout.labelSize > 0) {
      legend.emplace("transfer", transferColour);
      look.emplace_back("fillcolor", transferColour);
      const double height = std::min(2.0, layout.spacing / 2);
      canvas.addBox(name, {box.left, top - 1.5 * height, box.width, height}, look);
    }
  }

  /// With the first of `labels` that fits.
  void addLabelled(const std::string &name, Box box, Colour colour,
                   llvm::ArrayRef<std::string> labels, Canvas::Attributes look) const {
    const auto *label = llvm::find_if(labels, [&](const std::string &each) {
      return layout.labelSize > 0 && layout.labelSize <= box.height + 1 &&
             Canvas::widthOf(each, layout.labelSize) + 2 <= box.width;
    });
    if (label != labels.end())
      look.insert(look.end(), {{"label", *label}, {"fontsize", number(layout.labelSize)}});
    look.insert(look.end(), {{"fillcolor", colour.hex()},
                             {"fontcolor", colour.ink().hex()},
                             {"color", "white"},
                             {"penwidth", box.width > 6   ? "0.7"
                                          : box.width > 2 ? "0.3"
                                                          : "0"}});
    canvas.addBox(name, box, look);
  }

  /// A bar for each run of like columns, as high as they are busy.
  void paintSummary(Lane lane) const {
    constexpr double columnWidth = 5;
    constexpr double heights = 20;
    const int columns = static_cast<int>(section.width / columnWidth);
    std::vector<ColumnLoad> loads = summarise(panel, ranks, lane, section.time, columns);
    for (ColumnLoad &load : loads)
      load.busy = std::round(load.busy * heights) / heights;
    const Box whole = boxOf(section.time, lane);
    for (int first = 0, past = 0; first < columns; first = past) {
      const ColumnLoad load = loads[first];
      while (past < columns && loads[past] == load)
        ++past;
      if (load.busy == 0)
        continue;
      const std::string colour = colourOf(load, lane, panel).hex();
      if (lane == Lane::Collective)
        legend.emplace("collective", colour);
      else if (!load.pass)
        legend.emplace("alternating passes", colour);
      canvas.addFill({whole.left + whole.width * first / columns,
                      whole.top + whole.height * (1 - load.busy),
                      whole.width * (past - first) / columns, whole.height * load.busy},
                     colour);
    }
    if (lane == Lane::Compute && layout.sections.size() > 1 &&
        panel.withinStep(section.time).length() > 0)
      canvas.addText(whole.centre(), Align::Centre,
                     text("{0:P1} idle", idleShare(panel, ranks, section.time)),
                     std::min(textSize, layout.cellHeight - 1));
  }

  void paintPhases() const {
    constexpr double fontSize = 7;
    const std::vector<PhaseRun> runs = phaseRuns(panel.timeline(), ranks.first);
    if (runs.size() > 2 * panel.timeline().program.provenance.phases.size())
      return; // They alternate, and would be mere noise.
    const double under = top + layout.rowHeight();
    for (const auto &[name, time] : runs) {
      if (time.start < section.time.start || time.start >= section.time.end)
        continue;
      const Box box = boxOf(time, Lane::Compute);
      canvas.addFill({box.left, under, 0.75, 8}, Canvas::quietColour);
      if (Canvas::widthOf(name, fontSize) < box.width)
        canvas.addText({box.left + 2.5, under + 5}, Align::Left, name, fontSize,
                       {{"fontcolor", Canvas::quietColour}});
    }
  }
};

/// Paints the page from the top down.
class PagePainter {
public:
  PagePainter(const Scene &scene, Canvas &canvas) : scene(scene), layout(scene), canvas(canvas) {}

  void paint() {
    y = canvas.addTitle(scene.title, layout.width);
    for (const Panel &panel : scene.panels)
      paintPanel(panel);
    paintAxis();
    paintLegend();
    y = canvas.addParagraph(y, scene.noteOnWindow(), layout.width);
    for (const std::string &note : layout.notes)
      y = canvas.addParagraph(y, note, layout.width);
  }

private:
  void paintPanel(const Panel &panel) {
    const double idleRight = layout.width + 40;
    const double memoryLeft = idleRight + 12;
    const Canvas::Attributes quiet = {{"fontcolor", Canvas::quietColour}};
    y = canvas.addParagraph(y, scene.headingOf(panel), layout.width) + 6;
    canvas.addText({idleRight, y - 10}, Align::Right, "idle", textSize, quiet);
    if (!panel.track.memory.empty())
      canvas.addText({memoryLeft, y - 10}, Align::Left, "peak memory", textSize, quiet);

    const double pitch = layout.rowHeight() + layout.spacing;
    const double fontSize = std::min(10.0, std::max(0.75 * pitch, std::min(pitch, 6.5)));
    for (const RankGroup ranks : groupsOf(panel, layout.ranksInRow)) {
      const double middle = y + layout.cellHeight / 2;
      canvas.addText({-8, middle}, Align::Right, ranks.name(), fontSize);
      for (const PlacedSection &section : layout.sections)
        RowPainter{scene, layout, canvas, legend, panel, ranks, section, y}.paint();
      canvas.addText({idleRight, middle}, Align::Right,
                     text("{0:P1}", idleShare(panel, ranks, scene.window)), fontSize);
      if (!panel.track.memory.empty())
        paintPeak(panel.track, ranks, {memoryLeft, middle}, fontSize);
      y += pitch;
    }
    y += 3;
  }

  void paintPeak(const Track &track, RankGroup ranks, Point anchor, double fontSize) {
    const auto memory = llvm::ArrayRef(track.memory).slice(ranks.first, ranks.count);
    const double peak = std::ranges::max_element(memory, {}, &Track::Memory::peak)->peak;
    const std::string words = sizeInWords(peak, scene.memoryUnit, 4);
    if (fitsWithin(peak, track.memoryLimit))
      canvas.addText(anchor, Align::Left, words, fontSize);
    else
      canvas.addText(anchor, Align::Left, words + ", over", fontSize,
                     {{"fontcolor", Canvas::markColour}});
  }

  void paintAxis() {
    constexpr double leastSpacing = 55;
    canvas.addText({-20, y + 12}, Align::Right, "time", 10);
    for (const PlacedSection &section : layout.sections) {
      if (section.isSummary && layout.sections.size() > 1) {
        canvas.addText({section.left + section.width / 2, y + 12}, Align::Centre,
                       timeInWords(section.time.length(), scene.timeUnit, 3) + " folded", textSize,
                       {{"fontcolor", Canvas::quietColour}});
        continue;
      }
      canvas.addFill({section.left, y, section.width, 0.75}, Canvas::quietColour);
      for (const double tick :
           scene.ticks(section.time, leastSpacing / section.width * section.time.length())) {
        canvas.addFill({section.xOf(tick) - 0.375, y, 0.75, 5}, Canvas::quietColour);
        canvas.addText({section.xOf(tick), y + 12}, Align::Centre, scene.tickInWords(tick),
                       textSize);
      }
    }
    y += 33;
  }

  void paintLegend() {
    constexpr double swatch = 11;
    double left = 0;
    const auto addEntry = [&](llvm::ArrayRef<std::string> colours, const std::string &words) {
      const double width =
          swatch * static_cast<double>(colours.size()) + 5 + Canvas::widthOf(words, textSize);
      if (left + width > layout.width) {
        left = 0;
        y += swatch + 5;
      }
      double x = std::exchange(left, left + width + 9);
      for (const std::string &colour : colours) {
        canvas.addFill({x, y - swatch / 2, swatch, swatch}, colour);
        x += swatch;
      }
      canvas.addText({colours.empty() ? x : x + 5, y}, Align::Left, words, textSize);
    };
    const Palette &palette = std::ranges::max_element(scene.panels, {}, [](const Panel &panel) {
                               return panel.palette.chunks();
                             })->palette;
    const bool hasShades = palette.chunks() > 1 && !layout.sections.front().isSummary;
    for (const Pass pass : scene.passes()) {
      std::vector<std::string> shades = {palette.of(pass, 0).hex()};
      if (hasShades)
        shades.push_back(palette.of(pass, palette.chunks() - 1).hex());
      addEntry(shades, text("{0} {1}", letterOf(pass), verbOf(pass).meaning));
    }
    addEntry({idleColour}, "idle");
    for (const auto &[words, colour] : legend)
      addEntry({colour}, words);
    if (layout.labelSize > 0)
      addEntry({}, "numbers are microbatches");
    if (hasShades)
      addEntry({}, "later chunks are darker");
    y += swatch;
  }

  const Scene &scene;
  const PictureLayout layout;
  Canvas &canvas;
  Legend legend;
  double y = 0;
};

} // namespace

llvm::Error drawTimeline(const Scene &scene, PictureFormat format, llvm::raw_ostream &out) {
  if (llvm::Error error = checkDrawable(scene.isFull ? scene.actionsInWindow() : 0))
    return error;
  Canvas canvas("timeline");
  PagePainter(scene, canvas).paint();
  return canvas.write(format, out);
}

} // namespace schedc
