#include "tests/compiler/reference/Judge.h"

#include <algorithm>

namespace reference {
namespace {

template <typename Table, typename Visit> void forEachItem(Table &rows, Visit visit) {
  for (int rank = 0; rank < std::ssize(rows); ++rank)
    for (int column = 0; column < std::ssize(rows[rank]); ++column)
      for (auto &item : rows[rank][column])
        visit(rank, column, item);
}

int otherStageOf(const Item &transfer) {
  return transfer.stage + (transfer.isSend() == transfer.kind.ends_with("F") ? 1 : -1);
}

/// The result of the action whose output a transfer names.
std::string tensorOf(const Item &transfer) {
  return Item{transfer.isSend() ? transfer.stage : otherStageOf(transfer), transfer.kind.substr(5),
              transfer.microbatch}
      .name();
}

/// PyTorch once wrote B for today's I, and such a file shows itself by a W with no I anywhere.
void modernize(Rows &rows) {
  std::set<std::string> kinds;
  forEachItem(rows, [&](int, int, const Item &item) { kinds.insert(item.kind); });
  if (kinds.contains("W") && !kinds.contains("I"))
    forEachItem(rows, [](int, int, Item &item) { item.kind = item.kind == "B" ? "I" : item.kind; });
}

} // namespace

Judge::Judge(Rows written) : rows(std::move(written)) {
  modernize(rows);
  forEachItem(rows, [&](int, int, const Item &item) { writesTransfers |= item.isTransfer(); });
  wellFormed = checkForm();
  if (!wellFormed)
    return;
  // A transfer within one rank earns a warning, and is then left out.
  for (int rank = 0; rank < std::ssize(rows); ++rank)
    std::erase_if(rows[rank], [&](const Cell &cell) {
      return cell[0].isTransfer() && peerOf(cell[0]) == rank && rankOf[cell[0].stage] == rank &&
             placeOf.contains(Item{0, "F", cell[0].microbatch}.name());
    });
  placeOf.clear();
  forEachItem(rows, [&](int rank, int column, const Item &item) {
    placeOf.insert({item.result(), {rank, column}});
  });
}

bool Judge::checkForm() {
  std::map<std::pair<int, int>, std::string> kinds;
  std::set<std::pair<int, int>> homes;
  std::set<int> busyRanks;
  int microbatches = 0;
  bool trains = false;
  forEachItem(rows, [&](int rank, int column, const Item &item) {
    if (item.isTransfer())
      return;
    kinds[{item.stage, item.microbatch}] += item.kind;
    placeOf[item.result()] = {rank, column};
    rankOf[item.stage] = rank;
    homes.emplace(item.stage, rank);
    busyRanks.insert(rank);
    microbatches = std::max(microbatches, item.microbatch + 1);
    trains |= item.kind != "F";
  });
  if (homes.size() != rankOf.size() || busyRanks.size() != rows.size())
    return false;
  for (int stage = 0; stage <= rankOf.rbegin()->first; ++stage) {
    for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
      std::string &found = kinds[{stage, microbatch}];
      std::ranges::sort(found);
      if (trains ? found != "BF" && found != "FIW" : found != "F")
        return false;
    }
  }
  return true;
}

int Judge::peerOf(const Item &transfer) const {
  const bool exists = rankOf.contains(transfer.stage) && rankOf.contains(otherStageOf(transfer));
  return exists ? rankOf.at(otherStageOf(transfer)) : -1;
}

std::vector<std::string> Judge::tensorsOf(int rank, int peer, bool sent, size_t before) const {
  std::vector<std::string> tensors;
  for (size_t column = 0; column < before; ++column)
    if (const Item &item = rows[rank][column][0];
        item.isTransfer() && item.isSend() == sent && peerOf(item) == peer)
      tensors.push_back(tensorOf(item));
  return tensors;
}

bool Judge::isPaired() const {
  std::multiset<std::string> crossing;
  std::multiset<std::string> sent;
  bool agrees = true;
  forEachItem(rows, [&](int rank, int, const Item &item) {
    if (!item.isTransfer()) {
      for (const Item &need : needsOf(item, stages()))
        if (rankOf.at(need.stage) != rank)
          crossing.insert(need.name());
      return;
    }
    const int peer = peerOf(item);
    agrees = agrees && peer != -1 && rankOf.at(item.stage) == rank &&
             tensorsOf(rank, peer, item.isSend(), rows[rank].size()) ==
                 tensorsOf(peer, rank, !item.isSend(), rows[peer].size());
    if (item.isSend())
      sent.insert(tensorOf(item));
  });
  return agrees && sent == crossing;
}

bool Judge::hasRun(const std::string &result, const Heads &heads) const {
  const auto found = placeOf.find(result);
  return found != placeOf.end() && found->second.column < heads[found->second.rank];
}

bool Judge::canRun(const Cell &cell, const Heads &heads, Transfers transfers) const {
  for (const Item &action : cell) {
    for (const Item &need : needsOf(action, stages())) {
      const bool isReceived =
          transfers != Transfers::Implied && rankOf.at(need.stage) != rankOf.at(action.stage);
      const Item receive{action.stage, "RECV_" + need.kind, action.microbatch};
      if (!hasRun(isReceived ? receive.name() : need.name(), heads))
        return false;
    }
  }
  return true;
}

std::set<Ending> Judge::endings(Transfers transfers) const {
  std::set<Ending> result;
  std::set<Heads> seen;
  std::vector<Heads> open = {Heads(rows.size())};
  while (!open.empty()) {
    const Heads heads = open.back();
    open.pop_back();
    if (!seen.insert(heads).second)
      continue;
    const auto headOf = [&](int rank) {
      return heads[rank] < std::ssize(rows[rank]) ? &rows[rank][heads[rank]] : nullptr;
    };
    bool hasMoved = false;
    const auto advance = [&](std::initializer_list<int> ranks) {
      hasMoved = true;
      Heads &next = open.emplace_back(heads);
      for (const int rank : ranks)
        ++next[rank];
    };
    const auto deliver = [&](const std::string &tensor, const Item &receive,
                             std::initializer_list<int> ranks) {
      if (tensor != tensorOf(receive))
        result.insert(Ending::WrongTensor);
      advance(ranks);
    };

    bool isFinished = true;
    for (int rank = 0; rank < std::ssize(rows); ++rank) {
      if (!headOf(rank))
        continue;
      isFinished = false;
      const Item &item = headOf(rank)->front();
      if (!item.isTransfer() || transfers == Transfers::Implied) {
        if (item.isTransfer() || canRun(*headOf(rank), heads, transfers))
          advance({rank});
        continue;
      }
      const int peer = peerOf(item);
      if (peer == -1 || rankOf.at(item.stage) != rank)
        continue;
      // A rank has a tensor from when it makes it until it sends it.
      const bool canSend =
          item.isSend() && hasRun(tensorOf(item), heads) && !hasRun(item.name(), heads);
      if (transfers == Transfers::Unbuffered) {
        const Item *other = headOf(peer) ? &headOf(peer)->front() : nullptr;
        if (canSend && other && other->kind.starts_with("RECV") && peerOf(*other) == rank)
          deliver(tensorOf(item), *other, {rank, peer});
      } else if (canSend) {
        advance({rank});
      } else if (!item.isSend()) {
        const std::vector<std::string> sent = tensorsOf(peer, rank, true, heads[peer]);
        if (const size_t taken = tensorsOf(rank, peer, false, heads[rank]).size();
            taken < sent.size())
          deliver(sent[taken], item, {rank});
      }
    }
    if (!hasMoved)
      result.insert(isFinished ? Ending::Finished : Ending::Stuck);
  }
  return result;
}

int Judge::shortestCycle() const {
  // Floyd and Warshall, over the cells. A need counts 1, and standing in line 0.
  std::vector<int> firstOfRank = {0};
  for (const std::vector<Cell> &row : rows)
    firstOfRank.push_back(firstOfRank.back() + static_cast<int>(row.size()));
  const int cells = firstOfRank.back();
  std::vector<std::vector<int>> distance(cells, std::vector<int>(cells, cells + 1));
  forEachItem(rows, [&](int rank, int column, const Item &item) {
    std::vector<int> &from = distance[firstOfRank[rank] + column];
    if (!item.isTransfer())
      for (const Item &need : needsOf(item, stages()))
        from[firstOfRank[rankOf.at(need.stage)] + placeOf.at(need.name()).column] = 1;
    if (column > 0)
      from[firstOfRank[rank] + column - 1] = 0;
  });
  int shortest = cells + 1;
  for (int via = 0; via < cells; ++via)
    for (std::vector<int> &from : distance)
      for (int to = 0; to < cells; ++to)
        from[to] = std::min(from[to], from[via] + distance[via][to]);
  for (int cell = 0; cell < cells; ++cell)
    shortest = std::min(shortest, distance[cell][cell]);
  return shortest;
}

bool Judge::isCycle(const std::vector<std::pair<std::string, std::string>> &waits) const {
  std::map<std::string, Item> named;
  forEachItem(rows, [&](int, int, const Item &item) { named.emplace(item.name(), item); });
  for (size_t at = 0; at < waits.size(); ++at) {
    const std::string awaited = named.at(waits[at].second).result();
    const Place place = placeOf.at(awaited);
    const Place next = placeOf.at(named.at(waits[(at + 1) % waits.size()].first).result());
    if (place.rank != next.rank || place.column < next.column ||
        std::ranges::count(needsOf(named.at(waits[at].first), stages()), awaited, &Item::name) == 0)
      return false;
  }
  return true;
}

double Judge::makespan(const std::vector<std::map<std::string, double>> &times, double overlap,
                       double latency) const {
  // Pushes every cell past all that it waits for, until nothing moves.
  std::map<std::string, double> endOf;
  double last = 0;
  for (std::map<std::string, double> before = {{"", 0}}; before != endOf;) {
    before = endOf;
    for (int rank = 0; rank < std::ssize(rows); ++rank) {
      double now = 0;
      for (const Cell &cell : rows[rank]) {
        if (cell[0].isTransfer())
          continue;
        double length = 0;
        for (const Item &action : cell) {
          length += times[action.stage].at(action.kind);
          for (const Item &need : needsOf(action, stages()))
            now = std::max(now, endOf[need.name()] + (rankOf.at(need.stage) == rank ? 0 : latency));
        }
        now += cell.size() == 1 ? length : overlap * length;
        for (const Item &action : cell)
          endOf[action.result()] = now;
      }
      last = std::max(last, now);
    }
  }
  return last;
}

} // namespace reference
