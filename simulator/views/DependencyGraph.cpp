#include "simulator/views/DependencyGraph.h"

#include "compiler/Needs.h"
#include "simulator/views/GraphPicture.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"

namespace schedc {
namespace {

/// An action and its B or I go by one key, as they do in an ActionTable.
std::string keyOf(Instruction instruction) {
  if (instruction.action().pass == Pass::Input)
    instruction.step.action.pass = Pass::Backward;
  return instruction.name();
}

std::string keyOf(Action action) { return keyOf({Op::Compute, {action}}); }

class GraphBuilder {
public:
  /// A node for each instruction that `hasNode`, with each row packed to the left.
  GraphBuilder(const Program &program, llvm::function_ref<bool(const Instruction &)> hasNode)
      : shape(program.shape), palette(shape) {
    for (const RankProgram &rank : program.ranks)
      for (const Instruction &instruction : rank.instructions)
        if (hasNode(instruction))
          add(instruction);
    for (size_t node = 0; node < instructions.size(); ++node)
      addEdgesInto(node);
  }

  Graph::Node &nodeOf(Action action) { return graph.nodes[indexOf.at(keyOf(action))]; }

  /// Moves each node to the first column after all that it needs. There must be no cycle.
  void spreadColumns() {
    std::vector<int> unplacedNeeds(graph.nodes.size());
    for (const auto &[from, to] : llvm::make_first_range(graph.edges))
      ++unplacedNeeds[to];
    std::vector<size_t> ready;
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      if (unplacedNeeds[node] == 0)
        ready.push_back(node);
    while (!ready.empty()) {
      const size_t from = ready.back();
      ready.pop_back();
      for (const auto &[ends, kind] : llvm::make_range(graph.edges.lower_bound({from, 0}),
                                                       graph.edges.lower_bound({from + 1, 0}))) {
        int &column = graph.nodes[ends.second].column;
        column = std::max(column, graph.nodes[from].column + 1);
        if (--unplacedNeeds[ends.second] == 0)
          ready.push_back(ends.second);
      }
    }
  }

  /// Marks the way from one node to another: along their row if `from` comes first in it.
  void mark(const std::string &fromKey, const std::string &toKey) {
    const size_t from = indexOf.at(fromKey);
    const size_t to = indexOf.at(toKey);
    graph.nodes[from].isMarked = graph.nodes[to].isMarked = true;
    if (graph.nodes[from].rank != graph.nodes[to].rank || from > to)
      graph.edges[{from, to}] = Graph::Edge::Marked;
    else
      for (size_t node = from; node < to; ++node)
        graph.edges[{node, node + 1}] = Graph::Edge::Marked;
  }

  Graph graph;

private:
  void add(const Instruction &instruction) {
    if (!indexOf.try_emplace(keyOf(instruction), graph.nodes.size()).second)
      return;
    const int rank = shape.rankOf(instruction.action());
    const bool startsRow = graph.nodes.empty() || graph.nodes.back().rank != rank;
    constexpr Colour ofTransfers = {232, 232, 232};
    instructions.push_back(&instruction);
    graph.nodes.push_back(
        {instruction.name(),
         instruction.op == Op::Compute ? palette.of(instruction.action()) : ofTransfers, rank,
         startsRow ? 0 : graph.nodes.back().column + 1});
  }

  void addEdgesInto(size_t node) {
    const Instruction &instruction = *instructions[node];
    const auto addNeed = [&](const std::string &key) {
      if (const auto from = indexOf.find(key); from != indexOf.end())
        graph.edges.try_emplace({from->second, node}, Graph::Edge::Need);
    };
    if (instruction.op == Op::Receive) {
      addNeed(Instruction::transfer(Op::Send, instruction.message()).name());
    } else if (instruction.op == Op::Compute) {
      const Action action = instruction.action();
      const auto exists = [&](Action other) { return indexOf.count(keyOf(other)) != 0; };
      forEachNeed(shape, action, exists, [&](Action need) {
        // Where there is a receive, the arrow comes to that from its send.
        const bool isReceived =
            need.stage != action.stage &&
            indexOf.count(
                Instruction::transfer(Op::Receive, {need, action.as(need.pass)}).name()) != 0;
        if (!isReceived)
          addNeed(keyOf(need));
      });
    }
    if (graph.nodes[node].column == 0)
      return;
    if (instructions[node - 1]->step.joinsNext)
      graph.edges[{node - 1, node}] = Graph::Edge::Overlap;
    else
      graph.edges.try_emplace({node - 1, node}, Graph::Edge::Order);
  }

  const Shape &shape;
  const Palette palette;
  /// For each node.
  std::vector<const Instruction *> instructions;
  llvm::StringMap<size_t> indexOf;
};

Program listingOf(const Schedule &schedule) {
  Program listing{schedule.shape, std::vector<RankProgram>(schedule.shape.ranks),
                  schedule.provenance};
  for (const Step &step : schedule.steps)
    listing.ranks[schedule.shape.rankOf(step.action)].instructions.emplace_back(Op::Compute, step);
  return listing;
}

} // namespace

llvm::Error drawDependencies(const Scene &scene, PictureFormat format, llvm::raw_ostream &out) {
  const Track &track = scene.panels.front().track;
  const Program &program = track.timeline.program;
  if (llvm::Error error = checkExplorable(program))
    return error;
  GraphBuilder builder(program, [](const Instruction &each) { return each.op == Op::Compute; });
  builder.spreadColumns();
  const std::vector<Action> &path = track.criticalPath;
  for (size_t index = 0; index < path.size(); ++index)
    builder.mark(keyOf(path[index == 0 ? 0 : index - 1]), keyOf(path[index]));
  if (scene.hasWindow())
    for (const auto &[rank, times] : llvm::zip(program.ranks, track.timeline.times))
      for (const auto &[instruction, time] : llvm::zip(rank.instructions, times))
        if (instruction.op == Op::Compute)
          builder.nodeOf(instruction.action()).isInWindow = reachesInto(time, scene.window);

  Graph &graph = builder.graph;
  graph.title = scene.title;
  graph.meaningOfMark = "the critical path";
  graph.isFull = scene.isFull;
  graph.note = scene.noteOnWindow();
  return drawGraph(graph, format, out);
}

llvm::Error drawDeadlock(const Deadlock &deadlock, const ViewOptions &options, PictureFormat format,
                         llvm::raw_ostream &out) {
  const auto *cells = std::get_if<Schedule>(&deadlock.stuck);
  const Program listing = cells ? listingOf(*cells) : std::get<Program>(deadlock.stuck);
  if (llvm::Error error = checkExplorable(listing))
    return error;
  GraphBuilder builder(listing, [](const Instruction &each) { return each.hasMicrobatch(); });
  for (size_t index = 0; index < deadlock.cycle.size(); ++index) {
    const auto &[waiter, awaited] = deadlock.cycle[index];
    builder.mark(keyOf(awaited), keyOf(waiter));
    builder.mark(keyOf(deadlock.cycle[(index + 1) % deadlock.cycle.size()].waiter), keyOf(awaited));
  }

  Graph &graph = builder.graph;
  graph.title = options.title.empty() ? titleOf(listing.shape, listing.provenance) : options.title;
  graph.meaningOfMark = "the cycle of waits";
  graph.keepsMarks = true;
  graph.isFull = options.isFull;
  return drawGraph(graph, format, out);
}

} // namespace schedc
