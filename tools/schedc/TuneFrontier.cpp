#include "tools/schedc/TuneFrontier.h"

#include "tools/common/TextTable.h"

#include <cmath>

namespace schedc {
namespace {

llvm::json::Object jsonOf(const Figures &figures) {
  return llvm::json::Object{{"peak_memory", figures.peakMemory()},
                            {"peak_host_memory", figures.peakHostMemory()},
                            {"makespan", figures.makespan()},
                            {"span", figures.span()},
                            {"bubble", figures.bubble()}};
}

/// Never rounded down, so that it can be given back as a limit.
std::string memoryOf(const Figures &figures, const FrontierView &view) {
  return sizeInWords(figures.peakMemory(), view.memoryUnit, 13, Rounding::Up);
}

/// Prints the table, whose longest bar stands for `slowest`, and returns its rows.
llvm::json::Array reportCurve(const Curve &curve, const FrontierView &view, double slowest,
                              const Choices &choices, Report &report) {
  constexpr double longestBar = 30;
  TextTable table("rrrrll");
  table.addRow({"peak memory", view.measure.str(), "lower bound", "bubble", "placement", ""});
  llvm::json::Array rows;
  for (const Tuned &point : curve.points) {
    const std::string &placement = choices.placements[point.choice];
    const double share = point.value > 0 ? point.value / slowest : 0;
    table.addRow({memoryOf(point.figures, view), number(point.value, 6),
                  point.isOptimal() ? "optimal" : number(point.lowerBound, 6),
                  text("{0:P1}", point.figures.bubble()), placement,
                  std::string(static_cast<size_t>(std::ceil(longestBar * share)), '#')});
    llvm::json::Object row = jsonOf(point.figures);
    row["lower_bound"] = point.lowerBound;
    row["optimal"] = point.isOptimal();
    row["placement"] = placement;
    row["stages"] = point.source.shape().stages();
    rows.push_back(std::move(row));
  }
  if (curve.points.empty())
    report.words() << "nothing fits\n";
  else
    table.print(report.words());
  return rows;
}

void reportLibrary(const FrontierView &view, Report &report) {
  TextTable table("rrrl");
  table.addRow({"peak memory", view.measure.str(), "bubble", "library schedule"});
  llvm::json::Array rows;
  for (const LibraryPoint &point : view.library) {
    table.addRow({memoryOf(point.figures, view), number(point.value, 6),
                  text("{0:P1}", point.figures.bubble()), point.name.str()});
    llvm::json::Object row = jsonOf(point.figures);
    row["name"] = point.name;
    rows.push_back(std::move(row));
  }
  if (!view.library.empty())
    table.print(report.words() << '\n');
  report.fields["library"] = std::move(rows);
}

} // namespace

llvm::StringRef nameOf(const Curve &curve) {
  if (curve.mayOffload)
    return curve.mayRecompute ? "with both" : "with offloading";
  return curve.mayRecompute ? "with recomputing" : "keeping every activation";
}

void reportFrontier(const FrontierView &view, const Choices &choices, Report &report) {
  double slowest = 0;
  for (const Curve &curve : view.curves)
    if (!curve.points.empty())
      slowest = std::max(slowest, curve.points.front().value);
  llvm::json::Array curves;
  for (const Curve &curve : view.curves) {
    if (view.curves.size() > 1)
      report.words() << text("{0}{1}:\n", curves.empty() ? "" : "\n", nameOf(curve));
    llvm::json::Array rows = reportCurve(curve, view, slowest, choices, report);
    report.fields["frontier"] = llvm::json::Array(rows); // That of the last curve stays.
    curves.push_back(llvm::json::Object{{"offload", curve.mayOffload},
                                        {"recompute", curve.mayRecompute},
                                        {"frontier", std::move(rows)}});
  }
  report.fields["curves"] = std::move(curves);
  reportLibrary(view, report);
}

} // namespace schedc
