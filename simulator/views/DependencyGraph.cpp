#include "simulator/views/DependencyGraph.h"

#include "simulator/CriticalPath.h"
#include "simulator/views/Style.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"

#include <map>

namespace schedc {
namespace {

constexpr double nodeHeight = 20;
constexpr double rowPitch = 66;
constexpr double firstRow = 66;
constexpr double gap = 18;
constexpr const char *markColour = "#d7191c";

/// An action and its B or I go by one key, as they do in an ActionTable.
std::string keyOf(Instruction each) {
  if (each.action().pass == Pass::Input)
    each.step.action.pass = Pass::Backward;
  return each.name();
}

std::string keyOf(Action action, Op op = Op::Compute) { return keyOf({op, {action}}); }

class Graph {
public:
  explicit Graph(const Program &program)
      : program(program), palette(program.shape), rows(program.shape.ranks) {}

  /// Puts `each` at the end of its row, in `column` or the first free one after it.
  void add(const Instruction &each, int column = 0) {
    std::vector<Node *> &row = rows[program.shape.rankOf(each.action())];
    const int free = row.empty() ? 0 : row.back()->column + 1;
    const auto [entry, isNew] =
        nodes.try_emplace(keyOf(each), Node{each, std::max(column, free), row.size()});
    if (isNew)
      row.push_back(&entry->second);
    nodeWidth = std::max(nodeWidth, Canvas::widthOf(each.name(), 9) + 12);
  }

  /// Marks the way from one node to another: along their row if `from` comes first in it.
  void mark(const std::string &fromKey, const std::string &toKey) {
    Node *from = &nodes.find(fromKey)->second;
    Node *to = &nodes.find(toKey)->second;
    from->isMarked = to->isMarked = true;
    if (rankOf(*from) != rankOf(*to) || from->position > to->position)
      edges[{fromKey, toKey}] = Edge::Marked;
    else
      for (size_t at = from->position; at < to->position; ++at)
        edges[{keyOf(rows[rankOf(*to)][at]->each), keyOf(rows[rankOf(*to)][at + 1]->each)}] =
            Edge::Marked;
  }

  llvm::Error write(llvm::StringRef meaningOfMark, PictureFormat format, llvm::raw_ostream &out) {
    Canvas canvas("dependencies");
    canvas.addText({0, 8}, Canvas::Align::Left, titleOf(program.shape, program.provenance), 13);
    canvas.addText({0, 26}, Canvas::Align::Left,
                   text("red: {0}; dark: a tensor between ranks; grey: a need within a rank; "
                        "dashed: a rank's order",
                        meaningOfMark),
                   10, {{"fontcolor", "#6b6b6b"}});
    for (int rank = 0; rank < program.shape.ranks; ++rank) {
      canvas.addText({-10, firstRow + rank * rowPitch + nodeHeight / 2}, Canvas::Align::Right,
                     text("rank {0}", rank), 10);
      for (Node *node : rows[rank]) {
        paint(canvas, *node);
        addEdgesInto(*node);
      }
    }
    for (const auto &[ends, kind] : edges)
      paint(canvas, nodes.find(ends.first)->second, nodes.find(ends.second)->second, kind);
    return canvas.write(format, out);
  }

private:
  struct Node {
    Instruction each;
    int column;
    size_t position;
    bool isMarked = false;
    Canvas::Node drawn = nullptr;
  };
  enum class Edge : uint8_t { Marked, Need, Order };

  int rankOf(const Node &node) const { return program.shape.rankOf(node.each.action()); }
  Box boxOf(const Node &node) const {
    return {node.column * (nodeWidth + gap), firstRow + rankOf(node) * rowPitch, nodeWidth,
            nodeHeight};
  }

  void addEdgesInto(const Node &node) {
    const Action action = node.each.action();
    const auto add = [&](const std::string &from, Edge kind) {
      if (nodes.count(from) != 0)
        edges.try_emplace({from, keyOf(node.each)}, kind);
    };
    if (node.each.op == Op::Receive) {
      add(keyOf(onward(action, -1), Op::Send), Edge::Need);
    } else if (node.each.op == Op::Compute) {
      const bool isReceived = nodes.count(keyOf(onward(action, 0), Op::Receive)) != 0;
      forEachNeed(action, program.shape.stages(), [&](Action need) {
        if (!isReceived || need.stage == action.stage)
          add(keyOf(need), Edge::Need);
      });
    }
    if (node.position > 0)
      add(keyOf(rows[rankOf(node)][node.position - 1]->each), Edge::Order);
  }

  void paint(Canvas &canvas, Node &node) const {
    const Colour colour =
        node.each.op == Op::Compute ? palette.of(node.each.action()) : Colour{232, 232, 232};
    node.drawn = canvas.addBox(node.each.name(), boxOf(node),
                               {{"label", node.each.name()},
                                {"style", "filled,rounded"},
                                {"fillcolor", colour.hex()},
                                {"fontcolor", colour.ink().hex()},
                                {"color", node.isMarked ? markColour : "none"},
                                {"penwidth", node.isMarked ? "2" : "0"}});
  }

  void paint(Canvas &canvas, const Node &from, const Node &to, Edge kind) const {
    const bool isLocal = rankOf(from) == rankOf(to);
    Canvas::Attributes look = {{"color", isLocal ? "#b5b5b5" : "#444444"},
                               {"style", kind == Edge::Order ? "dashed" : "solid"}};
    if (kind == Edge::Marked)
      look = {{"color", markColour}, {"penwidth", "2"}};
    else if (isLocal && from.each.step.joinsNext && from.position + 1 == to.position)
      look = {{"color", "#444444:invis:#444444"}, {"dir", "none"}}; // An overlapped cell.
    if (!isLocal || from.position + 1 == to.position)
      return canvas.addArrow(from.drawn, to.drawn, look);
    const Box start = boxOf(from);
    const Box end = boxOf(to);
    const double rise = std::min(12 + std::abs(end.left - start.left) / 30, 36.0);
    canvas.addArc(from.drawn, to.drawn, {start.centre().x + 4, start.top},
                  {end.centre().x - 4, end.top}, rise, look);
  }

  const Program &program;
  const Palette palette;
  llvm::StringMap<Node> nodes;
  std::vector<std::vector<Node *>> rows;
  std::map<std::pair<std::string, std::string>, Edge> edges;
  double nodeWidth = 30;
};

Program listingOf(const Schedule &schedule) {
  Program listing{schedule.shape, std::vector<RankProgram>(schedule.shape.ranks),
                  schedule.provenance};
  for (const Step &step : schedule.steps)
    listing.ranks[schedule.shape.rankOf(step.action)].instructions.emplace_back(Op::Compute, step);
  return listing;
}

} // namespace

llvm::Error drawDependencies(const SoundSchedule &schedule, const Timeline &timeline,
                             PictureFormat format, llvm::raw_ostream &out) {
  // With one unit of time for each action, start times are columns in which all arrows point right.
  Costs unit(schedule->shape.stages());
  for (StageCosts &stage : unit.stages)
    stage.backward = 1;
  const Timeline columns = insertTransfers(schedule, unit);

  Graph graph(columns.program);
  for (const auto &[rank, times] : llvm::zip(columns.program.ranks, columns.times))
    for (const auto &[each, time] : llvm::zip(rank.instructions, times))
      if (each.op == Op::Compute)
        graph.add(each, static_cast<int>(time.start));
  const std::vector<Action> path = criticalPath(timeline);
  for (size_t at = 0; at < path.size(); ++at)
    graph.mark(keyOf(path[at == 0 ? 0 : at - 1]), keyOf(path[at]));
  return graph.write("the critical path", format, out);
}

llvm::Error drawDeadlock(const Deadlock &deadlock, PictureFormat format, llvm::raw_ostream &out) {
  const auto *cells = std::get_if<Schedule>(&deadlock.stuck);
  if (llvm::Error error =
          checkDrawable(cells ? *cells : std::get<Program>(deadlock.stuck).schedule()))
    return error;
  const Program listing = cells ? listingOf(*cells) : std::get<Program>(deadlock.stuck);

  Graph graph(listing);
  for (const RankProgram &rank : listing.ranks)
    for (const Instruction &each : rank.instructions)
      if (each.hasMicrobatch())
        graph.add(each);
  for (size_t at = 0; at < deadlock.cycle.size(); ++at) {
    const auto &[waiter, awaited] = deadlock.cycle[at];
    graph.mark(keyOf(awaited), keyOf(waiter));
    graph.mark(keyOf(deadlock.cycle[(at + 1) % deadlock.cycle.size()].waiter), keyOf(awaited));
  }
  return graph.write("the cycle of waits", format, out);
}

} // namespace schedc
