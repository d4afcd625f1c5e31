#include "simulator/views/TimelinePicture.h"

#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using Align = Canvas::Align;

constexpr double laneHeight = 26;
constexpr double underLane = 13;
/// Of the lanes for copies and for collectives, which lie below a rank's cells.
constexpr double sideLaneHeight = 11;
constexpr double firstLane = 44;
constexpr double labelSize = 9;
constexpr const char *idleColour = "#eeeeee";
constexpr const char *quietColour = "#6b6b6b";
constexpr const char *collectiveColour = "#c3c9d4";
constexpr const char *transferColour = "#444444";

class Painter {
public:
  Painter(const Timeline &timeline, const Figures &figures, Canvas &canvas)
      : timeline(timeline), figures(figures), shape(timeline.program.shape), palette(shape),
        canvas(canvas), duration(std::max(figures.makespan(), shortestCell(timeline))) {
    const double roomy = Canvas::widthOf(text("W{0}", shape.microbatches - 1), labelSize) + 7;
    width = std::clamp(duration / shortestCell(timeline) * roomy, 560.0, 6000.0);
    for (const Lane lane : {Lane::Copy, Lane::Collective})
      if (usesLane(timeline, lane))
        sideLanes.push_back(lane);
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
  double rankHeight() const {
    return laneHeight + sideLaneHeight * static_cast<double>(sideLanes.size());
  }
  double topOf(int rank) const { return firstLane + rank * (rankHeight() + underLane); }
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
    for (const auto &[instruction, time] :
         llvm::zip(timeline.program.ranks[rank].instructions, timeline.times[rank])) {
      if (isCell(instruction)) {
        const double height =
            instruction.step.joinsNext || isSecondHalf ? laneHeight / 2 : laneHeight;
        paintAction(instruction, time, boxOf(time, isSecondHalf ? middle : top, height));
        isSecondHalf = instruction.step.joinsNext;
      } else if (!instruction.isTransfer()) {
        paintBesideCells(instruction, time, top + laneHeight);
      } else if (time.length() > 0) {
        hasTransfers = true;
        canvas.addBox(instruction.name(), boxOf(time, top - 3, 2),
                      {{"fillcolor", transferColour}, {"tooltip", tooltipOf(instruction, time)}});
      }
    }
    paintPhases(rank, top + rankHeight());
  }

  /// An action that takes no time is a tick on the lower edge of the cells.
  void paintBesideCells(const Instruction &instruction, Interval time, double top) {
    const auto side = llvm::find(sideLanes, instruction.lane());
    const Box box = boxOf(
        time, top + sideLaneHeight * static_cast<double>(side - sideLanes.begin()), sideLaneHeight);
    if (instruction.op == Op::Compute)
      paintAction(instruction, time,
                  side == sideLanes.end() ? Box{box.left - 0.75, top - 3, 1.5, 6} : box);
    else if (side != sideLanes.end())
      canvas.addBox(
          "", box,
          {{"label",
            Canvas::widthOf(instruction.name(), labelSize) < box.width ? instruction.name() : ""},
           {"fillcolor", collectiveColour},
           {"color", "white"},
           {"penwidth", "0.7"},
           {"tooltip", tooltipOf(instruction, time)}});
  }

  std::string tooltipOf(const Instruction &instruction, Interval time) const {
    return text("{0}: {1} to {2}", instruction.name(), number(time.start, 6), number(time.end, 6));
  }

  void paintAction(const Instruction &instruction, Interval time, Box box) {
    const Action action = instruction.action();
    std::string label = letterOf(action.pass) + std::to_string(action.microbatch);
    if (Canvas::widthOf(label, labelSize) + 2 > box.width)
      label.erase(0, 1);
    if (Canvas::widthOf(label, labelSize) > box.width)
      label.clear();
    const Colour colour = palette.of(action);
    canvas.addBox(instruction.name(), box,
                  {{"label", label},
                   {"fillcolor", colour.hex()},
                   {"fontcolor", colour.ink().hex()},
                   {"color", "white"},
                   {"penwidth", box.width > 3 ? "0.7" : "0"},
                   {"tooltip", tooltipOf(instruction, time)}});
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
      addEntry(shades, text("{0} {1}", letterOf(pass), verbOf(pass).meaning));
    }
    addEntry({idleColour}, "idle");
    if (hasTransfers)
      addEntry({transferColour}, "transfer");
    if (llvm::is_contained(sideLanes, Lane::Collective))
      addEntry({collectiveColour}, "collective");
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
  std::vector<Lane> sideLanes;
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
