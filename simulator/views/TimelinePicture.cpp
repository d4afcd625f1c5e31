#include "simulator/views/TimelinePicture.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using Align = Canvas::Align;

constexpr double laneHeight = 26;
constexpr double underLane = 13;
constexpr double firstLane = 44;
constexpr double labelSize = 9;
constexpr const char *idleColour = "#eeeeee";
constexpr const char *quietColour = "#6b6b6b";
constexpr const char *transferColour = "#444444";

class Painter {
public:
  Painter(const Timeline &timeline, const Figures &figures, Canvas &canvas)
      : timeline(timeline), figures(figures), shape(timeline.program.shape), palette(shape),
        canvas(canvas), duration(std::max(figures.makespan(), shortestCell(timeline))) {
    const double roomy = Canvas::widthOf(text("W{0}", shape.microbatches - 1), labelSize) + 7;
    width = std::clamp(duration / shortestCell(timeline) * roomy, 560.0, 6000.0);
  }

  void paint() {
    canvas.addText({0, 8}, Align::Left, titleOf(shape, timeline.program.provenance), 13);
    canvas.addText({0, 26}, Align::Left, captionOf(figures), 10, {{"fontcolor", quietColour}});
    canvas.addText({width + 10, firstLane - 14}, Align::Left, "peak memory", labelSize,
                   {{"fontcolor", quietColour}});
    for (int rank = 0; rank < shape.ranks; ++rank)
      paintLane(rank);
    paintAxis(topOf(shape.ranks) + 3);
    paintLegend(topOf(shape.ranks) + 36);
  }

private:
  double xOf(double time) const { return time / duration * width; }
  static double topOf(int rank) { return firstLane + rank * (laneHeight + underLane); }
  Box boxOf(Interval time, double top, double height) const {
    return {xOf(time.start), top, xOf(time.length()), height};
  }

  void paintLane(int rank) {
    const double top = topOf(rank);
    const double middle = top + laneHeight / 2;
    canvas.addText({-8, middle}, Align::Right, text("rank {0}", rank), 10);
    canvas.addText({width + 10, middle}, Align::Left, number(figures.ranks[rank].peakMemory, 4),
                   10);
    canvas.addFill({0, top, width, laneHeight}, idleColour);

    bool isSecondHalf = false;
    for (const auto &[each, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
      if (each.op == Op::Compute) {
        const double height = each.step.joinsNext || isSecondHalf ? laneHeight / 2 : laneHeight;
        paintAction(each, time, boxOf(time, isSecondHalf ? middle : top, height));
        isSecondHalf = each.step.joinsNext;
      } else if (each.isTransfer() && time.length() > 0) {
        hasTransfers = true;
        canvas.addBox(each.name(), boxOf(time, top - 3, 2),
                      {{"fillcolor", transferColour}, {"tooltip", tooltipOf(each, time)}});
      }
    }
    paintPhases(rank, top + laneHeight);
  }

  std::string tooltipOf(const Instruction &each, Interval time) const {
    return text("{0}: {1} to {2}", each.name(), number(time.start, 6), number(time.end, 6));
  }

  void paintAction(const Instruction &each, Interval time, Box box) {
    const Action action = each.action();
    std::string label = letterOf(action.pass) + std::to_string(action.microbatch);
    if (Canvas::widthOf(label, labelSize) + 2 > box.width)
      label.erase(0, 1);
    if (Canvas::widthOf(label, labelSize) > box.width)
      label.clear();
    const Colour colour = palette.of(action);
    canvas.addBox(each.name(), box,
                  {{"label", label},
                   {"fillcolor", colour.hex()},
                   {"fontcolor", colour.ink().hex()},
                   {"color", "white"},
                   {"penwidth", box.width > 3 ? "0.7" : "0"},
                   {"tooltip", tooltipOf(each, time)}});
  }

  void paintPhases(int rank, double top) {
    constexpr double fontSize = 7;
    const std::vector<PhaseRun> runs = phaseRuns(timeline, rank);
    if (runs.size() > 2 * timeline.program.provenance.phases.size())
      return; // They alternate, and would be mere noise.
    for (const auto &[name, time] : runs) {
      canvas.addFill({xOf(time.start), top, 0.75, 8}, quietColour);
      if (Canvas::widthOf(name, fontSize) < xOf(time.length()))
        canvas.addText({xOf(time.start) + 2.5, top + 5}, Align::Left, name, fontSize,
                       {{"fontcolor", quietColour}});
    }
  }

  void paintAxis(double top) {
    canvas.addFill({0, top, width, 0.75}, quietColour);
    canvas.addText({-8, top + 12}, Align::Right, "time", 10);
    const double step = tickStep(50 / width * duration);
    for (int tick = 0; tick * step <= duration * (1 + 1e-9); ++tick) {
      canvas.addFill({xOf(tick * step) - 0.375, top, 0.75, 5}, quietColour);
      canvas.addText({xOf(tick * step), top + 12}, Align::Centre, number(tick * step, 6),
                     labelSize);
    }
  }

  void paintLegend(double middle) {
    constexpr double swatch = 11;
    double left = 0;
    const auto addEntry = [&](llvm::ArrayRef<std::string> colours, const std::string &words) {
      for (const std::string &colour : colours) {
        canvas.addFill({left, middle - swatch / 2, swatch, swatch}, colour);
        left += swatch;
      }
      canvas.addText({left + 5, middle}, Align::Left, words, labelSize);
      left += Canvas::widthOf(words, labelSize) + 14;
    };
    for (const Pass pass : passesIn(timeline.program)) {
      std::vector<std::string> shades = {palette.of(pass, 0).hex()};
      if (palette.chunks() > 1)
        shades.push_back(palette.of(pass, palette.chunks() - 1).hex());
      addEntry(shades, text("{0} {1}", letterOf(pass), meaningOf(pass)));
    }
    addEntry({idleColour}, "idle");
    if (hasTransfers)
      addEntry({transferColour}, "transfer");
    addEntry({}, palette.chunks() > 1 ? "numbers are microbatches; later chunks are darker"
                                      : "numbers are microbatches");
  }

  const Timeline &timeline;
  const Figures &figures;
  const Shape &shape;
  const Palette palette;
  Canvas &canvas;
  const double duration;
  double width;
  bool hasTransfers = false;
};

} // namespace

llvm::Error drawTimeline(const Timeline &timeline, const Figures &figures, PictureFormat format,
                         llvm::raw_ostream &out) {
  Canvas canvas("timeline");
  Painter(timeline, figures, canvas).paint();
  return canvas.write(format, out);
}

} // namespace schedc
