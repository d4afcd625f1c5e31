#include "tests/compiler/reference/GenerateGraph.h"

#include <algorithm>
#include <array>

namespace reference {
namespace {

void placeStages(Generator &generator, Graph &graph, int ranks) {
  for (int stage = 0; stage < graph.stages; ++stage) {
    const int rank = stage < ranks ? stage : generator.below(ranks);
    const bool hasCopy = ranks > 1 && generator.below(3) == 0;
    const int border = hasCopy
                           ? graph.slices * generator.below(graph.microbatches / graph.slices + 1)
                           : graph.microbatches;
    const auto declare = [&](Graph::Holder holder) {
      graph.holders.insert(graph.holders.begin() + generator.below(graph.holders.size() + 1),
                           holder);
    };
    declare({stage, rank, 0, border});
    if (hasCopy)
      declare({stage, (rank + 1 + generator.below(ranks - 1)) % ranks, border, graph.microbatches});
  }
}

std::vector<Item> chooseRecipes(Generator &generator, const Graph &graph) {
  static constexpr std::array recipes = {"FB", "FIW", "FRB", "FRIW", "FODLB", "FODLIW"};
  const bool trains = generator.below(8) != 0;
  std::vector<Item> actions;
  for (int stage = 0; stage < graph.stages; ++stage)
    for (int microbatch = 0; microbatch < graph.microbatches; ++microbatch)
      for (const char letter : std::string_view(trains ? recipes[generator.below(6)] : "F"))
        actions.push_back({stage, {letter}, microbatch});
  return actions;
}

bool canOverlap(const Item &first, const Item &second) {
  const auto isBackward = [](const Item &item) { return item.kind == "B" || item.kind == "I"; };
  return (first.kind == "F" && isBackward(second)) || (isBackward(first) && second.kind == "F");
}

} // namespace

Graph soundGraph(Generator &generator, int ranks) {
  Graph graph;
  graph.stages = ranks + generator.below(3);
  graph.slices = generator.below(3) == 0 ? 2 + generator.below(2) : 1;
  graph.microbatches = graph.slices * (1 + generator.below(graph.slices == 1 ? 3 : 2));
  placeStages(generator, graph, ranks);
  const bool isChain = generator.below(4) == 0;
  for (int to = 1; to < graph.stages && !isChain; ++to)
    for (int from = 0; from < to; ++from)
      if (generator.below(2) == 0)
        graph.edges.emplace(from, to);

  // A judge of the actions in any order knows their needs. One global order then makes it sound.
  std::vector<Item> todo = chooseRecipes(generator, graph);
  Graph unordered = graph;
  unordered.rows = {{todo}};
  const GraphJudge judge(unordered);
  std::set<std::string> done;
  graph.rows.resize(ranks);
  const auto rankOf = [&](const Item &item) { return graph.rankOf(item.stage, item.microbatch); };
  while (!todo.empty()) {
    std::vector<Item> ready;
    std::ranges::copy_if(todo, std::back_inserter(ready), [&](const Item &action) {
      return std::ranges::all_of(judge.needsOf(action),
                                 [&](const Item &need) { return done.contains(need.name()); });
    });
    Cell cell = {ready[generator.below(ready.size())]};
    for (const Item &other : ready)
      if (cell.size() == 1 && rankOf(other) == rankOf(cell[0]) && canOverlap(cell[0], other) &&
          generator.below(2) == 0)
        cell.push_back(other);
    for (const Item &action : cell) {
      std::erase(todo, action);
      done.insert(action.name());
    }
    graph.rows[rankOf(cell[0])].push_back(cell);
  }
  return graph;
}

void mutate(Generator &generator, Graph &graph) {
  std::vector<Cell> &row = graph.rows[generator.below(graph.rows.size())];
  if (row.empty())
    return;
  const int index = generator.below(row.size());
  const Cell cell = row[index];
  const int edit = generator.below(15);
  if (edit == 0) {
    row[index][0].microbatch = generator.below(graph.microbatches);
  } else if (edit == 1 && cell.size() == 1) {
    row[index][0].kind = "FBIWRODL"[generator.below(8)];
  } else if (edit <= 4) {
    std::swap(row[index], row[(index + 1) % row.size()]);
  } else if (edit >= 12) { // A microbatch goes first or last, in an order that the rank can run.
    std::ranges::stable_partition(row, [&](const Cell &other) {
      return (other[0].microbatch == cell[0].microbatch) == (edit == 12);
    });
  } else {
    if (edit != 5)
      row.erase(row.begin() + index);
    if (edit != 6)
      row.insert(row.begin() + generator.below(row.size() + 1), cell);
  }
}

Prices randomPrices(Generator &generator, const Graph &graph) {
  const auto quarters = [&] { return generator.below(13) / 4.0; };
  Prices prices;
  for (int stage = 0; stage < graph.stages; ++stage) {
    std::map<std::string, double> &own = prices.stages.emplace_back();
    for (const char *key :
         {"F", "B", "I", "W", "R", "activation", "retained", "checkpoint", "static"})
      own[key] = quarters();
    for (auto *scale : {&prices.timeScale, &prices.memoryScale})
      std::ranges::generate(scale->emplace_back(graph.microbatches), quarters);
  }
  prices.overlap = quarters();
  prices.latency = quarters();
  prices.hostBandwidth = generator.below(2) == 0 ? 0.5 : 2;
  return prices;
}

} // namespace reference
