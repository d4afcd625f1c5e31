#include "tests/compiler/reference/GraphJudge.h"

#include <algorithm>
#include <utility>

namespace reference {

int Graph::rankOf(int stage, int microbatch) const {
  for (const Holder &holder : holders)
    if (holder.stage == stage && holder.begin <= microbatch && microbatch < holder.end)
      return holder.rank;
  return -1;
}

std::string Graph::script() const {
  using std::to_string;
  std::string text = "version 2 slices " + to_string(slices) + "\n";
  std::map<int, std::vector<int>> chunks;
  for (const auto &[stage, rank, begin, end] : holders) {
    text += "stage " + to_string(stage) + " on " + to_string(rank) + " takes " + to_string(begin) +
            ".." + to_string(end) + "\n";
    chunks[rank].push_back(stage);
  }
  for (const auto &[from, to] : edges)
    text += "edge " + to_string(from) + " -> " + to_string(to) + "\n";
  text += "rank r {\n";
  for (int rank = 0; rank < std::ssize(rows); ++rank) {
    text += "if r == " + to_string(rank) + " {";
    for (const Cell &cell : rows[rank])
      for (const Item &item : cell)
        text += (&item == cell.data() ? " " : "|") + item.kind + "(" +
                to_string(std::ranges::find(chunks[rank], item.stage) - chunks[rank].begin()) +
                "," + to_string(item.microbatch) + ")";
    text += " }\n";
  }
  return text + "}\n";
}

GraphJudge::GraphJudge(const Graph &graph) : graph(graph), edges(graph.edges) {
  for (int stage = 1; stage < graph.stages && graph.edges.empty(); ++stage)
    edges.emplace(stage - 1, stage);
  for (const std::vector<Cell> &row : graph.rows)
    for (const Cell &cell : row)
      for (const Item &item : cell)
        letters[{item.stage, item.microbatch}] += item.kind;
  for (auto &[key, found] : letters)
    std::ranges::sort(found);
}

std::string GraphJudge::lettersOf(int stage, int microbatch) const {
  const auto found = letters.find({stage, microbatch});
  return found == letters.end() ? "" : found->second;
}

bool GraphJudge::has(int stage, int microbatch, char letter) const {
  return lettersOf(stage, microbatch).find(letter) != std::string::npos;
}

Item GraphJudge::backwardOf(int stage, int microbatch) const {
  return {stage, has(stage, microbatch, 'I') ? "I" : "B", microbatch};
}

bool GraphJudge::isWellFormed() const {
  for (int rank = 0; rank < std::ssize(graph.rows); ++rank)
    for (const Cell &cell : graph.rows[rank])
      for (const Item &item : cell)
        if (graph.rankOf(item.stage, item.microbatch) != rank)
          return false;
  const bool trains = std::ranges::any_of(letters, [](const auto &entry) {
    return entry.second.find_first_not_of('F') != std::string::npos;
  });
  const std::set<std::string> recipes =
      trains ? std::set<std::string>{"BF", "FIW", "BFR", "FIRW", "BDFLO", "DFILOW"}
             : std::set<std::string>{"F"};
  for (int stage = 0; stage < graph.stages; ++stage)
    for (int microbatch = 0; microbatch < graph.microbatches; ++microbatch)
      if (!recipes.contains(lettersOf(stage, microbatch)))
        return false;
  return true;
}

std::vector<Item> GraphJudge::needsOf(const Item &action) const {
  const auto &[stage, kind, microbatch] = action;
  std::vector<Item> needs;
  std::string before;
  for (const char letter : std::string_view("FRODLBIW")) {
    if (kind[0] == letter && !before.empty())
      needs.push_back({stage, before, microbatch});
    if (has(stage, microbatch, letter))
      before = letter;
  }
  const int piece = microbatch % graph.slices;
  const bool isBackward = kind == "B" || kind == "I";
  if (kind == "F" && piece != 0)
    needs.push_back({stage, "F", microbatch - 1});
  if (isBackward && piece != graph.slices - 1)
    needs.push_back(backwardOf(stage, microbatch + 1));
  for (const auto &[from, to] : edges) {
    if (kind == "F" && to == stage)
      needs.push_back({from, "F", microbatch});
    if (isBackward && from == stage)
      needs.push_back(backwardOf(to, microbatch));
  }
  return needs;
}

int GraphJudge::shortestCycle() const {
  // Floyd and Warshall, over the cells. A need counts 1, and standing in line 0.
  std::map<std::string, int> cellOf;
  std::vector<const Cell *> cells;
  for (const std::vector<Cell> &row : graph.rows) {
    for (const Cell &cell : row) {
      for (const Item &item : cell)
        cellOf[item.name()] = static_cast<int>(cells.size());
      cells.push_back(&cell);
    }
  }
  const int far = static_cast<int>(cells.size()) + 1;
  std::vector<std::vector<int>> distance(cells.size(), std::vector<int>(cells.size(), far));
  for (const std::vector<Cell> &row : graph.rows) {
    for (const Cell &cell : row) {
      const int number = cellOf[cell[0].name()];
      for (const Item &item : cell)
        for (const Item &need : needsOf(item))
          distance[number][cellOf.at(need.name())] = 1;
      if (&cell != row.data())
        distance[number][number - 1] = 0;
    }
  }
  for (size_t via = 0; via < cells.size(); ++via)
    for (std::vector<int> &from : distance)
      for (size_t to = 0; to < cells.size(); ++to)
        from[to] = std::min(from[to], from[via] + distance[via][to]);
  int shortest = far;
  for (size_t cell = 0; cell < cells.size(); ++cell)
    shortest = std::min(shortest, distance[cell][cell]);
  return shortest == far ? 0 : shortest;
}

double GraphJudge::makespan(const Prices &prices) const {
  // Pushes every cell past all that it waits for, until nothing moves. A copy ends with its O or L.
  std::map<std::string, double> endOf;
  double last = 0;
  for (std::map<std::string, double> before = {{"", 0}}; before != endOf;) {
    before = endOf;
    for (int rank = 0; rank < std::ssize(graph.rows); ++rank) {
      double now = 0;
      double copyLane = 0;
      for (const Cell &cell : graph.rows[rank]) {
        if (const auto &[stage, kind, microbatch] = cell[0]; kind == "O" || kind == "L") {
          const double size =
              prices.stages[stage].at("activation") * prices.memoryScale[stage][microbatch];
          copyLane = std::max(copyLane, now) + size / prices.hostBandwidth;
          endOf[cell[0].name()] = copyLane;
          continue;
        }
        double length = 0;
        for (const Item &action : cell) {
          if (action.kind != "D")
            length += prices.stages[action.stage].at(action.kind) *
                      prices.timeScale[action.stage][action.microbatch];
          for (const Item &need : needsOf(action)) {
            const bool isLocal = graph.rankOf(need.stage, need.microbatch) == rank;
            now = std::max(now, endOf[need.name()] + (isLocal ? 0 : prices.latency));
          }
        }
        now += cell.size() == 1 ? length : prices.overlap * length;
        for (const Item &action : cell)
          endOf[action.name()] = now;
      }
      last = std::max(last, now);
    }
  }
  return last;
}

std::vector<std::pair<double, double>> GraphJudge::peaks(const Prices &prices) const {
  std::vector<std::pair<double, double>> result;
  for (int rank = 0; rank < std::ssize(graph.rows); ++rank) {
    double device = 0;
    double host = 0;
    for (const Graph::Holder &holder : graph.holders)
      device += holder.rank == rank ? prices.stages[holder.stage].at("static") : 0;
    auto &[mostOnDevice, mostOnHost] = result.emplace_back(device, 0);
    for (const Cell &cell : graph.rows[rank]) {
      double freed = 0;
      for (const auto &[stage, kind, microbatch] : cell) {
        const auto size = [&](const char *what) {
          const bool trains = lettersOf(stage, microbatch) != "F";
          return trains ? prices.stages[stage].at(what) * prices.memoryScale[stage][microbatch] : 0;
        };
        const double whole = size("activation");
        const std::map<std::string, double> takes = {
            {"F", has(stage, microbatch, 'R') ? size("checkpoint") : whole},
            {"R", whole - size("checkpoint")},
            {"L", whole}};
        const std::map<std::string, double> frees = {
            {"B", whole}, {"D", whole}, {"I", whole - size("retained")}, {"W", size("retained")}};
        device += takes.contains(kind) ? takes.at(kind) : 0;
        freed += frees.contains(kind) ? frees.at(kind) : 0;
        host += kind == "O" ? whole : 0;
        host -= (kind == "B" || kind == "I") && has(stage, microbatch, 'O') ? whole : 0;
      }
      mostOnDevice = std::max({mostOnDevice, device, device - freed});
      mostOnHost = std::max(mostOnHost, host);
      device -= freed;
    }
  }
  return result;
}

bool GraphJudge::finishes(const Listing &listing) const {
  // What each rank has: its own actions' results, and the messages that it has received.
  std::vector<std::set<std::string>> owned(listing.size());
  std::vector<size_t> heads(listing.size());
  const auto labelOf = [](const Item &producer, int consumer) {
    return producer.result() + ">" + std::to_string(consumer);
  };
  const auto peerOf = [&](const Transfer &transfer) {
    return graph.rankOf(transfer.isSend ? transfer.consumer : transfer.producer.stage,
                        transfer.producer.microbatch);
  };
  const auto advance = [&](int rank) {
    const auto &[cell, transfer] = listing[rank][heads[rank]];
    if (transfer) {
      const int peer = peerOf(*transfer);
      if (!transfer->isSend || heads[peer] == listing[peer].size() ||
          !owned[rank].contains(transfer->producer.result()) ||
          listing[peer][heads[peer]].second !=
              Transfer{false, transfer->producer, transfer->consumer})
        return false;
      owned[peer].insert(labelOf(transfer->producer, transfer->consumer));
      ++heads[peer];
    }
    for (const Item &action : cell)
      for (const Item &need : needsOf(action))
        if (!owned[rank].contains(need.result()) &&
            !owned[rank].contains(labelOf(need, action.stage)))
          return false;
    for (const Item &action : cell)
      owned[rank].insert(action.result());
    ++heads[rank];
    return true;
  };
  for (bool hasMoved = true; std::exchange(hasMoved, false);)
    for (int rank = 0; rank < std::ssize(listing); ++rank)
      while (heads[rank] < listing[rank].size() && advance(rank))
        hasMoved = true;
  return std::ranges::equal(heads, listing, {}, {}, [](const auto &list) { return list.size(); });
}

} // namespace reference
