#include "tools/schedc/TuneFrontier.h"

#include "simulator/views/Style.h"
#include "tools/common/TextTable.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc {
namespace {

using Align = Canvas::Align;

constexpr Box plot = {0, 48, 480, 280};
constexpr double labelSize = 9;
constexpr const char *lineColour = "#0072b2";
constexpr const char *boundColour = "#e69f00";
constexpr const char *gridColour = "#eeeeee";

/// From zero to a round number above `highest`.
struct Scale {
  explicit Scale(double highest)
      : step(tickStep(highest > 0 ? highest / 8 : 1)), ticks(1 + static_cast<int>(highest / step)) {
  }

  double shareOf(double value) const { return value / (step * ticks); }

  double step;
  int ticks;
};

class Painter {
public:
  Painter(llvm::ArrayRef<Tuned> frontier, Canvas &canvas)
      : frontier(frontier), canvas(canvas), memories(frontier.back().figures.peakMemory()),
        values(frontier.front().value) {}

  void paint(llvm::StringRef measure) {
    const Shape &shape = frontier.front().source.shape();
    canvas.addText({0, 8}, Align::Left,
                   text("{0} against peak memory: {1}, {2}", measure, counted(shape.ranks, "rank"),
                        counted(shape.microbatches, "microbatch")),
                   13);
    canvas.addText({0, 28}, Align::Left, "best found", 10, {{"fontcolor", lineColour}});
    canvas.addText({70, 28}, Align::Left, "lower bound", 10, {{"fontcolor", boundColour}});
    paintAxes();
    for (size_t index = 0; index < frontier.size(); ++index)
      paintStep(index);
  }

private:
  double xOf(double memory) const { return plot.left + plot.width * memories.shareOf(memory); }
  double yOf(double value) const { return plot.top + plot.height * (1 - values.shareOf(value)); }

  void paintAxes() {
    for (int tick = 0; tick <= memories.ticks; ++tick) {
      const double memory = tick * memories.step;
      canvas.addFill({xOf(memory) - 0.5, plot.top, 1, plot.height}, gridColour);
      canvas.addText({xOf(memory), yOf(0) + 12}, Align::Centre, number(memory, 6), labelSize);
    }
    for (int tick = 0; tick <= values.ticks; ++tick) {
      const double value = tick * values.step;
      canvas.addFill({plot.left, yOf(value) - 0.5, plot.width, 1}, gridColour);
      canvas.addText({plot.left - 8, yOf(value)}, Align::Right, number(value, 6), labelSize);
    }
    canvas.addText({plot.centre().x, yOf(0) + 30}, Align::Centre, "peak memory", 10);
  }

  /// A schedule serves every limit up to the next one's, so the line is a staircase.
  void paintStep(size_t index) {
    const Tuned &point = frontier[index];
    const double x = xOf(point.figures.peakMemory());
    const double y = yOf(point.value);
    const double above = index > 0 ? yOf(frontier[index - 1].value) : y;
    const double right = index + 1 < frontier.size() ? xOf(frontier[index + 1].figures.peakMemory())
                                                     : plot.left + plot.width;
    canvas.addFill({x - 0.75, above, 1.5, y - above}, lineColour);
    canvas.addFill({x, y - 0.75, right - x, 1.5}, lineColour);
    canvas.addFill({x - 6, yOf(point.lowerBound) - 1, 12, 2}, boundColour);
    canvas.addBox("", {x - 3, y - 3, 6, 6},
                  {{"shape", "circle"},
                   {"fillcolor", lineColour},
                   {"tooltip", text("{0} in memory {1}", number(point.value, 6),
                                    number(point.figures.peakMemory(), 6))}});
  }

  const llvm::ArrayRef<Tuned> frontier;
  Canvas &canvas;
  const Scale memories;
  const Scale values;
};

} // namespace

void reportFrontier(llvm::ArrayRef<Tuned> frontier, const Choices &choices, llvm::StringRef measure,
                    Report &report) {
  constexpr double longestBar = 30;
  TextTable table("rrrrll");
  table.addRow({"peak memory", measure.str(), "lower bound", "bubble", "placement", ""});
  llvm::json::Array points;
  for (const Tuned &point : frontier) {
    const Figures &figures = point.figures;
    const std::string &placement = choices.placements[point.choice];
    const double share = point.value > 0 ? point.value / frontier.front().value : 0;
    // The memory is in full, so that it can be given back as a limit.
    table.addRow({number(figures.peakMemory(), 13), number(point.value, 6),
                  point.isOptimal() ? "optimal" : number(point.lowerBound, 6),
                  text("{0:P1}", figures.bubble()), placement,
                  std::string(static_cast<size_t>(std::ceil(longestBar * share)), '#')});
    points.push_back(llvm::json::Object{{"peak_memory", figures.peakMemory()},
                                        {"makespan", figures.makespan()},
                                        {"span", figures.span()},
                                        {"bubble", figures.bubble()},
                                        {"lower_bound", point.lowerBound},
                                        {"optimal", point.isOptimal()},
                                        {"placement", placement},
                                        {"stages", point.source.shape().stages()}});
  }
  table.print(report.words());
  report.fields["frontier"] = std::move(points);
}

llvm::Error drawFrontier(llvm::ArrayRef<Tuned> frontier, llvm::StringRef measure,
                         PictureFormat format, llvm::raw_ostream &out) {
  Canvas canvas("frontier");
  Painter(frontier, canvas).paint(measure);
  return canvas.write(format, out);
}

} // namespace schedc
