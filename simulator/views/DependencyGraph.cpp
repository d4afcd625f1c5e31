#include "simulator/views/DependencyGraph.h"

#include "compiler/timing/RunEagerly.h"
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
std::string keyOf(Instruction instruction) {
  if (instruction.action().pass == Pass::Input)
    instruction.step.action.pass = Pass::Backward;
  return instruction.name();
}

std::string keyOf(Action action) { return keyOf({Op::Compute, {action}}); }

class Graph {
public:
  explicit Graph(const Program &program)
      : program(program), palette(program.shape), rows(program.shape.ranks) {}

  /// Puts `instruction` at the end of its row, in `column` or the first free one after it, and
  /// returns which.
  int add(const Instruction &instruction, int column = 0) {
    std::vector<Node *> &row = rows[program.shape.rankOf(instruction.action())];
    const int free = row.empty() ? 0 : row.back()->column + 1;
    const auto [entry, isNew] = nodes.try_emplace(
        keyOf(instruction), Node{instruction, std::max(column, free), row.size()});
    if (isNew)
      row.push_back(&entry->second);
    nodeWidth = std::max(nodeWidth, Canvas::widthOf(instruction.name(), 9) + 12);
    return entry->second.column;
  }

  /// Marks the way from one node to another: along their row if `from` comes first in it.
  void mark(const std::string &fromKey, const std::string &toKey) {
    Node *from = &nodes.find(fromKey)->second;
    Node *to = &nodes.find(toKey)->second;
    from->isMarked = to->isMarked = true;
    if (rankOf(*from) != rankOf(*to) || from->position > to->position)
      edges[{fromKey, toKey}] = Edge::Marked;
    else
      for (size_t index = from->position; index < to->position; ++index)
        edges[{keyOf(rows[rankOf(*to)][index]->instruction),
               keyOf(rows[rankOf(*to)][index + 1]->instruction)}] = Edge::Marked;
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
    Instruction instruction;
    int column;
    size_t position;
    bool isMarked = false;
    Canvas::Node drawn = nullptr;
  };
  enum class Edge : uint8_t { Marked, Need, Order };

  int rankOf(const Node &node) const { return program.shape.rankOf(node.instruction.action()); }
  Box boxOf(const Node &node) const {
    return {node.column * (nodeWidth + gap), firstRow + rankOf(node) * rowPitch, nodeWidth,
            nodeHeight};
  }

  void addEdgesInto(const Node &node) {
    const auto add = [&](const std::string &from, Edge kind) {
      if (nodes.count(from) != 0)
        edges.try_emplace({from, keyOf(node.instruction)}, kind);
    };
    if (node.instruction.op == Op::Receive) {
      add(Instruction::transfer(Op::Send, node.instruction.message()).name(), Edge::Need);
    } else if (node.instruction.op == Op::Compute) {
      const Action action = node.instruction.action();
      const auto isDrawn = [&](Action other) { return nodes.count(keyOf(other)) != 0; };
      forEachNeed(program.shape, action, isDrawn, [&](Action need) {
        // Where there is a receive, the arrow comes to that from its send.
        const bool isReceived =
            need.stage != action.stage &&
            nodes.count(Instruction::transfer(Op::Receive, {need, action.as(need.pass)}).name()) !=
                0;
        if (!isReceived)
          add(keyOf(need), Edge::Need);
      });
    }
    if (node.position > 0)
      add(keyOf(rows[rankOf(node)][node.position - 1]->instruction), Edge::Order);
  }

  void paint(Canvas &canvas, Node &node) const {
    const Colour colour = node.instruction.op == Op::Compute ? palette.of(node.instruction.action())
                                                             : Colour{232, 232, 232};
    node.drawn = canvas.addBox(node.instruction.name(), boxOf(node),
                               {{"label", node.instruction.name()},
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
    else if (isLocal && from.instruction.step.joinsNext && from.position + 1 == to.position)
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
  Graph graph(timeline.program);
  // In the order of the run, each action takes the first column after all that it needs.
  ActionTable<int> columnOf(schedule->shape, 0);
  const auto addCell = [&](int, Cell cell, Interval) {
    for (const Step &step : cell) {
      int column = 0;
      schedule.forEachNeed(step.action,
                           [&](Action need) { column = std::max(column, columnOf[need] + 1); });
      columnOf[step.action] = graph.add({Op::Compute, step}, column);
    }
  };
  runEagerly(schedule, Costs(schedule->shape.stages()), {}, addCell,
             [](const Step &, Message, Interval) {});
  const std::vector<Action> path = criticalPath(timeline);
  for (size_t index = 0; index < path.size(); ++index)
    graph.mark(keyOf(path[index == 0 ? 0 : index - 1]), keyOf(path[index]));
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
    for (const Instruction &instruction : rank.instructions)
      if (instruction.hasMicrobatch())
        graph.add(instruction);
  for (size_t index = 0; index < deadlock.cycle.size(); ++index) {
    const auto &[waiter, awaited] = deadlock.cycle[index];
    graph.mark(keyOf(awaited), keyOf(waiter));
    graph.mark(keyOf(deadlock.cycle[(index + 1) % deadlock.cycle.size()].waiter), keyOf(awaited));
  }
  return graph.write("the cycle of waits", format, out);
}

} // namespace schedc
