#include "tests/compiler/reference/Generate.h"

#include <algorithm>
#include <set>

namespace reference {
namespace {

/// Appends cells in one global order, which is what makes the result sound.
struct Builder {
  std::vector<int> rankOf;
  std::vector<Item> todo;
  Rows rows;
  std::set<std::string> done = {};
  /// Producers whose tensors are yet to be sent.
  std::vector<Item> unsent = {};

  int stages() const { return static_cast<int>(rankOf.size()); }
  static int consumerOf(const Item &producer) {
    return producer.stage + (producer.kind == "F" ? 1 : -1);
  }

  std::vector<Item> ready() const {
    std::vector<Item> result;
    std::ranges::copy_if(todo, std::back_inserter(result), [&](const Item &action) {
      return std::ranges::all_of(needsOf(action, stages()), [&](const Item &need) {
        return done.contains(need.name()) &&
               (need.stage == action.stage || std::ranges::count(unsent, need) == 0);
      });
    });
    return result;
  }

  void run(const Cell &cell, bool writesTransfers) {
    const int rank = rankOf[cell[0].stage];
    rows[rank].push_back(cell);
    for (const Item &action : cell) {
      std::erase(todo, action);
      done.insert(action.result());
      const int next = consumerOf(action);
      if (writesTransfers && action.kind != "W" && next >= 0 && next < stages() &&
          rankOf[next] != rank)
        unsent.push_back({action.stage, action.kind == "F" ? "F" : "B", action.microbatch});
    }
  }

  void send(int index) {
    const Item made = unsent[index];
    unsent.erase(unsent.begin() + index);
    const int next = consumerOf(made);
    rows[rankOf[made.stage]].push_back({{made.stage, "SEND_" + made.kind, made.microbatch}});
    rows[rankOf[next]].push_back({{next, "RECV_" + made.kind, made.microbatch}});
  }

  bool canOverlap(const Item &first, const Item &second) const {
    return rankOf[first.stage] == rankOf[second.stage] && first.kind != "W" && second.kind != "W" &&
           (first.kind == "F") != (second.kind == "F");
  }
};

/// Moves each receive to just before its consumer, as PyTorch's `defer_pp_recv` does.
void deferReceives(std::vector<Cell> &row) {
  for (auto cell = row.end(); cell != row.begin();) {
    const Item receive = (--cell)->front();
    if (!receive.kind.starts_with("RECV"))
      continue;
    const std::string use = Item{receive.stage, receive.kind.substr(5), receive.microbatch}.name();
    std::rotate(cell, cell + 1, std::find_if(cell, row.end(), [&](const Cell &later) {
                  return std::ranges::count(later, use, &Item::result) != 0;
                }));
  }
}

} // namespace

std::vector<Item> Generator::actionsFor(int stages, int microbatches) {
  const bool trains = below(8) != 0;
  std::vector<Item> actions;
  for (int stage = 0; stage < stages; ++stage)
    for (int microbatch = 0; microbatch < microbatches; ++microbatch)
      for (const char kind : std::string_view(!trains ? "F" : below(2) == 0 ? "FB" : "FIW"))
        actions.push_back({stage, {kind}, microbatch});
  return actions;
}

Rows Generator::soundSchedule(int mostRanks, int mostMicrobatches, bool writesTransfers) {
  const int ranks = 1 + below(mostRanks);
  const int stages = ranks + below(ranks + 1);
  std::vector<int> rankOf;
  for (int stage = 0; stage < stages; ++stage) {
    const int rank = stage < ranks ? stage : below(ranks);
    rankOf.insert(rankOf.begin() + below(rankOf.size() + 1), rank);
  }

  Builder builder{rankOf, actionsFor(stages, 1 + below(mostMicrobatches)), Rows(ranks)};
  while (!builder.todo.empty()) {
    const std::vector<Item> ready = builder.ready();
    if (ready.empty() || (!builder.unsent.empty() && below(2) == 0)) {
      builder.send(below(builder.unsent.size()));
      continue;
    }
    Cell cell = {ready[below(ready.size())]};
    if (const Item &other = ready[below(ready.size())]; builder.canOverlap(cell[0], other))
      cell.push_back(other);
    builder.run(cell, writesTransfers);
  }
  return builder.rows;
}

void Generator::mutate(Rows &rows) {
  std::vector<Cell> &row = rows[below(rows.size())];
  const int at = below(row.size());
  Cell cell = row[at];
  const auto insertInto = [&](std::vector<Cell> &target) {
    target.insert(target.begin() + below(target.size() + 1), cell);
  };
  switch (below(12)) {
  case 0:
    if (row.size() > 1)
      row.erase(row.begin() + at);
    return;
  case 1:
    return insertInto(rows[below(rows.size())]);
  case 2:
    row[at][0].microbatch ^= 1;
    return;
  case 3:
    row[at][0].stage ^= 1;
    return;
  case 4:
  case 5:
    std::ranges::for_each(rows, deferReceives);
    return;
  case 6:
  case 7:
    return std::swap(row[at], row[(at + 1) % row.size()]);
  default:
    row.erase(row.begin() + at);
    return insertInto(row);
  }
}

} // namespace reference
