#include "simulator/views/GraphPicture.h"

#include "compiler/Limits.h"
#include "simulator/views/Scene.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace schedc {
namespace {

constexpr double nodeHeight = 20;
constexpr double rowPitch = 58;
constexpr double gap = 13;
constexpr double highestArc = 34;
/// Its labels stay legible when it is shrunk to the page.
constexpr double widestGraph = 1.5 * Canvas::pageWidth;
constexpr size_t mostRows = 16;

/// The rows, or the columns, that are kept. Each run of the others becomes one fold.
struct Axis {
  Axis() = default;
  /// `distances` has each index in use, with how far it is from what matters. Keeps all at no
  /// distance, and then the nearest, up to `most`.
  Axis(const std::map<int, int> &distances, size_t most) {
    std::vector<std::pair<int, int>> nearestFirst(distances.begin(), distances.end());
    std::ranges::stable_sort(nearestFirst, {}, &std::pair<int, int>::second);
    for (const auto &[index, distance] : nearestFirst)
      if (distance == 0 || placeOf.size() < most)
        placeOf[index] = 0;
    for (const int index : llvm::make_first_range(distances)) {
      if (placeOf.contains(index))
        placeOf[index] = size++;
      else if (folds.empty() || folds.back() != size - 1)
        folds.push_back(size++);
    }
  }

  std::map<int, int> placeOf;
  std::vector<int> folds;
  int size = 0;
};

int distanceToNearest(int index, const std::set<int> &others) {
  const auto next = others.lower_bound(index);
  return std::min(next == others.end() ? INT_MAX : *next - index,
                  next == others.begin() ? INT_MAX : index - *std::prev(next));
}

class Painter {
public:
  explicit Painter(const Graph &graph) : graph(graph) {
    for (const Graph::Node &node : graph.nodes) {
      if (!node.isInWindow)
        continue;
      shown.push_back(&node);
      nodeWidth = std::max(nodeWidth, Canvas::widthOf(node.name, 9) + 8);
    }
    inWindow = shown.size();
    foldColumns();
    foldRows();
  }

  llvm::Error write(PictureFormat format, llvm::raw_ostream &out) {
    if (llvm::Error error = checkDrawable(std::ssize(shown)))
      return error;
    paintHeading();
    paintRowsAndFolds();
    for (const Graph::Node *node : shown)
      paint(*node);
    for (const auto &[ends, kind] : graph.edges) {
      const Graph::Node &from = graph.nodes[ends.first];
      const Graph::Node &to = graph.nodes[ends.second];
      if (drawn.contains(&from) && drawn.contains(&to))
        paint(from, to, kind);
    }
    return canvas.write(format, out);
  }

private:
  void foldColumns() {
    std::map<int, int> distances;
    std::set<int> vital;
    for (const Graph::Node *node : shown) {
      distances[node->column] = 0;
      if (graph.keepsMarks && node->isMarked)
        vital.insert(node->column);
    }
    if (vital.empty() && !distances.empty())
      vital = {distances.begin()->first, distances.rbegin()->first};
    for (auto &[column, distance] : distances)
      distance = distanceToNearest(column, vital);
    columns = {distances,
               graph.isFull ? SIZE_MAX : static_cast<size_t>(widestGraph / (nodeWidth + gap))};
    std::erase_if(shown, [&](const auto *node) { return !columns.placeOf.contains(node->column); });
  }

  void foldRows() {
    std::map<int, int> distances;
    for (const Graph::Node &node : graph.nodes)
      distances[node.rank] = INT_MAX;
    for (const Graph::Node *node : shown) {
      int &distance = distances[node->rank];
      distance = std::min(distance, INT_MAX - 1); // Nearer than a row with nothing in it.
      if (node->isMarked)
        distance = graph.keepsMarks ? 0 : distance - 1;
    }
    rows = {distances, graph.isFull ? SIZE_MAX : mostRows};
    std::erase_if(shown, [&](const auto *node) { return !rows.placeOf.contains(node->rank); });
  }

  Box boxAt(int row, int column) const {
    return {column * (nodeWidth + gap), top + row * rowPitch, nodeWidth, nodeHeight};
  }
  Box boxOf(const Graph::Node &node) const {
    return boxAt(rows.placeOf.at(node.rank), columns.placeOf.at(node.column));
  }

  std::string noteOnFolds() const {
    if (shown.size() == inWindow)
      return "";
    return text("The dots stand for {0} of the {1} nodes, and for their arrows.{2}{3}",
                inWindow - shown.size(), inWindow,
                graph.keepsMarks ? "" : " --window A..B shows a part.",
                inWindow <= limits::actionsInPicture ? " --full shows every node." : "");
  }

  void paintHeading() {
    const double width = std::max(boxAt(0, columns.size).left, 0.75 * Canvas::pageWidth);
    top = canvas.addTitle(graph.title, width);
    top = canvas.addParagraph(top,
                              text("red: {0}; dark: a tensor between ranks; grey: a need within a "
                                   "rank; dashed: a rank's order",
                                   graph.meaningOfMark),
                              width);
    top = canvas.addParagraph(top, graph.note, width);
    top = canvas.addParagraph(top, noteOnFolds(), width);
    top += highestArc;
  }

  void paintRowsAndFolds() {
    const auto addDots = [&](Point place, Canvas::Align align) {
      canvas.addText(place, align, ". . .", 12, {{"fontcolor", Canvas::quietColour}});
    };
    for (const auto &[rank, row] : rows.placeOf) {
      canvas.addText({-10, boxAt(row, 0).centre().y}, Canvas::Align::Right, text("rank {0}", rank),
                     10);
      for (const int column : columns.folds)
        addDots(boxAt(row, column).centre(), Canvas::Align::Centre);
    }
    for (const int row : rows.folds)
      addDots({-10, boxAt(row, 0).centre().y}, Canvas::Align::Right);
  }

  void paint(const Graph::Node &node) {
    drawn[&node] = canvas.addBox(node.name, boxOf(node),
                                 {{"label", node.name},
                                  {"style", "filled,rounded"},
                                  {"fillcolor", node.colour.hex()},
                                  {"fontcolor", node.colour.ink().hex()},
                                  {"color", node.isMarked ? Canvas::markColour : "none"},
                                  {"penwidth", node.isMarked ? "2" : "0"}});
  }

  void paint(const Graph::Node &from, const Graph::Node &to, Graph::Edge kind) {
    const bool isLocal = from.rank == to.rank;
    Canvas::Attributes look = {{"color", isLocal ? "#b5b5b5" : "#444444"},
                               {"style", kind == Graph::Edge::Order ? "dashed" : "solid"}};
    if (kind == Graph::Edge::Marked)
      look = {{"color", Canvas::markColour}, {"penwidth", "2"}};
    else if (kind == Graph::Edge::Overlap)
      look = {{"color", "#444444:invis:#444444"}, {"dir", "none"}};
    if (!isLocal || &from + 1 == &to)
      return canvas.addArrow(drawn[&from], drawn[&to], look);
    const Box start = boxOf(from);
    const Box end = boxOf(to);
    const double rise = std::min(12 + std::abs(end.left - start.left) / 30, highestArc);
    canvas.addArc(drawn[&from], drawn[&to], {start.centre().x + 4, start.top},
                  {end.centre().x - 4, end.top}, rise, look);
  }

  const Graph &graph;
  Canvas canvas{"dependencies"};
  std::vector<const Graph::Node *> shown;
  std::map<const Graph::Node *, Canvas::Node> drawn;
  size_t inWindow;
  Axis columns;
  Axis rows;
  double nodeWidth = 24;
  /// Of the first row.
  double top = 0;
};

} // namespace

llvm::Error drawGraph(const Graph &graph, PictureFormat format, llvm::raw_ostream &out) {
  return Painter(graph).write(format, out);
}

} // namespace schedc
