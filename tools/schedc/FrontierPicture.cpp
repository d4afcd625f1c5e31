#include "simulator/views/Style.h"
#include "tools/schedc/TuneFrontier.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using Align = Canvas::Align;

constexpr Box plot = {0, 32, 560, 340};
constexpr double labelSize = 9;
/// Of the curves, in their order. People who confuse red and green can tell them apart.
constexpr std::array curveColours = {"#0072b2", "#009e73", "#d55e00", "#cc79a7"};
constexpr const char *boundColour = "#e69f00";
constexpr const char *libraryColour = "#555555";
constexpr const char *gridColour = "#eeeeee";

/// From zero to a round number of `unit` above `highest`.
struct Axis {
  explicit Axis(double highest, double unit = 1)
      : step(unit * tickStep(highest > 0 ? highest / unit / 8 : 1)),
        ticks(1 + static_cast<int>(highest / step)) {}

  double shareOf(double value) const { return value / (step * ticks); }

  double step;
  int ticks;
};

/// Library schedules that need far more than the curves, as GPipe may, would squeeze them.
double widestIn(const FrontierView &view) {
  constexpr double furthest = 2.5;
  double ofCurves = 0;
  for (const Curve &curve : view.curves)
    if (!curve.points.empty())
      ofCurves = std::max(ofCurves, curve.points.back().figures.peakMemory());
  double widest = ofCurves;
  for (const LibraryPoint &point : view.library)
    if (point.figures.peakMemory() <= furthest * ofCurves)
      widest = std::max(widest, point.figures.peakMemory());
  return widest;
}

/// With one microbatch in flight a step takes several times as long, which would flatten the rest.
double highestIn(const FrontierView &view) {
  constexpr double furthest = 3;
  double highest = 0;
  for (const Curve &curve : view.curves)
    if (!curve.points.empty())
      highest = std::max(highest, curve.points.front().value);
  highest = std::min(highest, furthest * view.curves.back().points.back().value);
  for (const LibraryPoint &point : view.library)
    highest = std::max(highest, point.value);
  return highest;
}

class Painter {
public:
  Painter(const FrontierView &view, Canvas &canvas)
      : view(view), canvas(canvas), memoryUnit(unitForSize(widestIn(view), view.memoryUnit)),
        memories(widestIn(view), memoryUnit.inCosts), values(highestIn(view)) {}

  void paint() {
    const Shape &shape = view.curves.back().points.front().source.shape();
    canvas.addText({0, 8}, Align::Left,
                   text("{0} against peak memory: {1}, {2}", view.measure,
                        counted(shape.ranks, "rank"), counted(shape.microbatches, "microbatch")),
                   13);
    paintAxes();
    for (const auto &[index, curve] : llvm::enumerate(view.curves)) {
      addToLegend(view.curves.size() == 1 ? "best found" : nameOf(curve), curveColours[index]);
      paintCurve(curve.points, curveColours[index], view.curves.size() - index);
    }
    addToLegend(view.curves.size() == 1 ? "lower bound" : "lower bound of them all", boundColour);
    for (const Tuned &point : view.curves.back().points)
      if (values.shareOf(point.lowerBound) <= 1)
        canvas.addFill({xOf(point.figures.peakMemory()) - 6, yOf(point.lowerBound) - 1, 12, 2},
                       boundColour);
    paintLibrary();
  }

private:
  double xOf(double memory) const { return plot.left + plot.width * memories.shareOf(memory); }
  double yOf(double value) const {
    return plot.top + plot.height * (1 - std::min(1.0, values.shareOf(value)));
  }

  void addToLegend(llvm::StringRef label, const char *colour) {
    canvas.addText({plot.left + plot.width + 12, plot.top + 8 + 16 * legendLines++}, Align::Left,
                   label.str(), 10, {{"fontcolor", colour}});
  }

  void paintAxes() {
    for (int tick = 0; tick <= memories.ticks; ++tick) {
      const double memory = tick * memories.step;
      canvas.addFill({xOf(memory) - 0.5, plot.top, 1, plot.height}, gridColour);
      canvas.addText({xOf(memory), yOf(0) + 12}, Align::Centre, sizeInWords(memory, memoryUnit, 6),
                     labelSize);
    }
    for (int tick = 0; tick <= values.ticks; ++tick) {
      const double value = tick * values.step;
      canvas.addFill({plot.left, yOf(value) - 0.5, plot.width, 1}, gridColour);
      canvas.addText({plot.left - 8, yOf(value)}, Align::Right, number(value, 6), labelSize);
    }
    canvas.addText({plot.centre().x, yOf(0) + 30}, Align::Centre, "peak memory", 10);
  }

  void paintPoint(double memory, double value, double size, const char *shape, const char *colour) {
    canvas.addBox("", {xOf(memory) - size / 2, yOf(value) - size / 2, size, size},
                  {{"shape", shape},
                   {"fillcolor", colour},
                   {"tooltip", text("{0} in memory {1}", number(value, 6),
                                    sizeInWords(memory, memoryUnit, 6))}});
  }

  /// A schedule serves every limit up to the next one's, so the line is a staircase. Earlier curves
  /// are thicker, so that they show where later ones lie on them.
  void paintCurve(llvm::ArrayRef<Tuned> points, const char *colour, size_t thickness) {
    const double width = 0.5 + static_cast<double>(thickness);
    for (const auto &[index, point] : llvm::enumerate(points)) {
      if (values.shareOf(point.value) > 1)
        continue;
      const double x = xOf(point.figures.peakMemory());
      const double y = yOf(point.value);
      const double above = index > 0 ? yOf(points[index - 1].value) : y;
      const double right = index + 1 < points.size() ? xOf(points[index + 1].figures.peakMemory())
                                                     : plot.left + plot.width;
      canvas.addFill({x - width / 2, above, width, y - above}, colour);
      canvas.addFill({x, y - width / 2, right - x, width}, colour);
      paintPoint(point.figures.peakMemory(), point.value, 4.5 + width, "circle", colour);
    }
  }

  /// A label stands to the upper right, where no curve passes, and rises until it is clear of those
  /// before it.
  void paintLibrary() {
    constexpr double letterWidth = 0.6 * labelSize;
    std::vector<Box> labels;
    for (const LibraryPoint &point : view.library) {
      const double memory = point.figures.peakMemory();
      if (memories.shareOf(memory) > 1)
        continue;
      paintPoint(memory, point.value, 7, "diamond", libraryColour);
      const double width = letterWidth * static_cast<double>(point.name.size());
      Box label = {xOf(memory) + 5, yOf(point.value) - 10, width, labelSize + 2};
      const auto touches = [&](const Box &other) {
        return std::abs(other.top - label.top) < label.height &&
               std::abs(other.centre().x - label.centre().x) < (other.width + label.width) / 2;
      };
      while (llvm::any_of(labels, touches))
        --label.top;
      labels.push_back(label);
      canvas.addText({label.left, label.top}, Align::Left, point.name.str(), labelSize,
                     {{"fontcolor", libraryColour}});
    }
    if (!labels.empty())
      addToLegend("library schedules", libraryColour);
  }

  const FrontierView &view;
  Canvas &canvas;
  const Unit memoryUnit;
  const Axis memories;
  const Axis values;
  int legendLines = 0;
};

} // namespace

llvm::Error drawFrontier(const FrontierView &view, PictureFormat format, llvm::raw_ostream &out) {
  Canvas canvas("frontier");
  Painter(view, canvas).paint();
  return canvas.write(format, out);
}

} // namespace schedc
