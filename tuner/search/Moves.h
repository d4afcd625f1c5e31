// The moves of a sweep. They are inline, since they run in its innermost loop.
#pragma once

#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::search {

/// Quantiles of the exponential distribution, which spare the inner loop a logarithm.
inline const std::array<double, 256> exponentials = [] {
  std::array<double, 256> values{};
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = -std::log((static_cast<double>(index) + 0.5) / values.size());
  return values;
}();

/// An action that only waits and frees memory, as a D does, is best as late as can be.
constexpr bool isDrop(const Node &node) {
  return node.lane == Lane::Compute && !computes(node.action.pass);
}

template <Sweeper::Direction way>
inline void Sweeper::tryAMove(Row &row, double temperature, Random &random) {
  // How many entries a pull overtakes, and how many it moves: mostly few.
  static constexpr std::array<int, 8> skips = {1, 1, 1, 1, 2, 2, 3, 4};
  static constexpr std::array<int, 8> skipsAmongCopies = {1, 1, 2, 2, 3, 4, 5, 6};
  static constexpr std::array<int, 8> pulls = {1, 1, 1, 1, 1, 2, 2, 3};
  static constexpr int longestDeferral = 3;
  const auto dice = std::bit_cast<std::array<uint8_t, 8>>(random.bits());
  const double allowance = temperature * exponentials[dice[0]];
  const Action next = row.at(0).action;
  // One backward in four tries its other form.
  if (way == Forwards && dice[1] % 4 == 0) {
    if (next.pass == Pass::Backward && space.maySplit())
      return tryToSplit(row, dice[2] % (longestDeferral + 1), allowance);
    if (next.pass == Pass::Input && space.stages[next.stage].favoursWhole)
      return tryToJoin(row, allowance);
  }
  tryToPull<way>(row, (hasCopies ? skipsAmongCopies : skips)[dice[2] % skips.size()],
                 pulls[dice[3] % pulls.size()], allowance);
}

/// A recipe keeps its order. So do the microbatches of a stage, unless they differ.
inline bool Sweeper::mayOvertake(const Entry &later, const Entry &earlier) const {
  const Action action = later.action;
  const bool keepsOrder =
      graph.areAlike || (space.problem.keepsOrder && action.pass == Pass::Forward);
  const bool sharesQueue =
      (action.stage == earlier.action.stage) & (roleOf(action.pass) == roleOf(earlier.action.pass));
  return !((later.task() == earlier.task()) | (sharesQueue & keepsOrder));
}

/// Whether all that the entry at `index` needs from other tasks has been made, or is made by those
/// before it, from `first` on.
template <Sweeper::Direction way>
inline bool Sweeper::hasInputs(const Row &row, int index, int first) const {
  const Port port = row.at(index).port;
  int missing = arrivals[port].missing;
  for (int before = first; before < index && missing > 0; ++before)
    for (const Output &output : wiring<way>().outputsOf(row.at(before).port))
      missing -= output.port == port ? 1 : 0;
  return missing == 0;
}

/// Lets `pulled` entries overtake the next `skipped`. They have their inputs, so nothing deadlocks.
template <Sweeper::Direction way>
inline void Sweeper::tryToPull(Row &row, int skipped, int pulled, double allowance) {
  int count = skipped + pulled;
  if (count > row.left())
    return;
  bool isAllowed = true;
  for (int index = skipped; index < count; ++index) {
    if (!hasInputs<way>(row, index, skipped))
      return;
    for (int before = 0; before < skipped; ++before)
      isAllowed &= mayOvertake(row.at(index), row.at(before));
  }
  if (!isAllowed)
    return;
  Window window;
  window.resize_for_overwrite(count);
  for (int index = 0; index < count; ++index)
    window[index < skipped ? index + pulled : index - skipped] = row.at(index);
  if (hasCopies) {
    if (count < row.left() && isDrop(row.at(count)))
      window.push_back(row.at(count++));
    if (!postponeDrops<way>(row.free, window))
      return;
  }
  replaceIfShort<way>(row, count, window, allowance);
}

/// Moves each drop to just before the first entry that needs its room, or comes next in its recipe.
/// Returns whether there was room.
template <Sweeper::Direction way>
inline bool Sweeper::postponeDrops(Units free, Window &window) const {
  if (llvm::none_of(window, isDrop))
    return true;
  if (way == Backwards) {
    std::ranges::reverse(window);
    for (const Entry &entry : window)
      free += entry.memory;
  }
  Window drops;
  Window others;
  for (const Entry &entry : window)
    (isDrop(entry) ? drops : others).push_back(entry);
  window.clear();
  const auto append = [&](const Entry &entry) {
    free -= entry.memory;
    window.push_back(entry);
  };
  for (const Entry *entry = others.begin(); entry != others.end(); ++entry) {
    const auto followsCopy = [&](const Entry &drop) {
      return std::none_of(entry, std::as_const(others).end(), [&](const Entry &later) {
        return later.task() == drop.task() && later.action.pass == Pass::Offload;
      });
    };
    const auto appendDrop = [&](auto isWanted) {
      const auto drop = llvm::find_if(
          drops, [&](const Entry &drop) { return isWanted(drop) && followsCopy(drop); });
      if (drop == drops.end())
        return false;
      append(*drop);
      drops.erase(drop);
      return true;
    };
    appendDrop([&](const Entry &drop) { return drop.task() == entry->task(); });
    while (entry->memory > free)
      if (!appendDrop([](const Entry &) { return true; }))
        return false;
    append(*entry);
  }
  window.append(drops);
  if (way == Backwards)
    std::ranges::reverse(window);
  // The next entry is run at once, so it must have its inputs.
  return arrivals[window.front().port].missing == 0;
}

/// The same backward, whole or as an I.
inline Sweeper::Entry Sweeper::recast(const Entry &entry, Pass pass) const {
  Entry result = {graph.nodeOf(entry.action.as(pass)), entry.arrival, {}};
  result.hostCopies = entry.hostCopies;
  return result;
}

/// Makes a B of the next entry, an I, and its W. Where microbatches are alike an older W of the
/// stage will do, and then takes the place of the I's own.
inline void Sweeper::tryToJoin(Row &row, double allowance) {
  static constexpr int furthest = 7;
  const Action own = row.at(0).action.as(Pass::Weight);
  Window window = {recast(row.at(0), Pass::Backward)};
  for (int index = 1; index <= furthest && index < row.left(); ++index) {
    const Node other = row.at(index);
    const bool mayStandIn =
        graph.areAlike && other.action.stage == own.stage && other.action.pass == Pass::Weight &&
        llvm::none_of(window, [&](const Entry &entry) { return entry.task() == other.task(); });
    if (other.action != own && !mayStandIn) {
      window.push_back(row.at(index));
      continue;
    }
    if (replaceIfShort<Forwards>(row, index + 1, window, allowance) && other.action != own)
      static_cast<Node &>(*llvm::find_if(llvm::reverse(row.toDo), [&](const Entry &entry) {
        return entry.action == own;
      })) = other;
    return;
  }
}

/// Makes an I of the next entry, a B, and puts its W up to `deferral` entries later.
inline void Sweeper::tryToSplit(Row &row, int deferral, double allowance) {
  Window window = {recast(row.at(0), Pass::Input)};
  int count = 1;
  for (; count <= deferral && count < row.left() && hasInputs<Forwards>(row, count, 0); ++count)
    window.push_back(row.at(count));
  window.push_back({graph.nodeOf(row.at(0).action.as(Pass::Weight)), 0, {}});
  replaceIfShort<Forwards>(row, count, window, allowance);
}

/// Puts `window` in the place of the next `count` entries, if it fits and the longest path through
/// it grows by no more than `allowance`.
template <Sweeper::Direction way>
inline bool Sweeper::replaceIfShort(Row &row, int count, Window &window, double allowance) {
  Units free = row.free;
  Units freeOnHost = row.freeOnHost;
  for (const Entry &entry : window)
    if (!takeMemory<way>(entry, free, freeOnHost))
      return false;

  const auto tailOf = [](const Entry &entry) {
    return entry.lane == Lane::Copy ? entry.tails.copy : entry.tails.row;
  };
  const auto longestThrough = [&](const auto &entries) {
    const Paths first = entries.begin()->tails;
    double longest =
        std::max({harmless, row.lanes.now() + first.row, row.lanes.now(Lane::Copy) + first.copy});
    for (const Entry &entry : entries)
      longest = std::max(longest, arrivals[entry.port].time + tailOf(entry));
    return longest;
  };

  // The new tails are what the last pass would have left, had it met this order.
  Lanes lanes;
  lanes.holdUntil(Lane::Compute, row.at(count).tails.row);
  lanes.holdUntil(Lane::Copy, row.at(count).tails.copy);
  for (Entry *entry = window.end(); entry-- != window.begin();) {
    if (hasCopies) {
      const Entry *next = std::find_if(entry + 1, window.end(), [&](const Entry &other) {
        return other.task() == entry->task();
      });
      // What has come to a backward from other ranks stays.
      if (next != window.end())
        entry->arrival =
            std::max(tailOf(*next), entry->action.verb().flow == Flow::None ? 0 : entry->arrival);
    }
    run<oppositeOf(way)>(lanes, *entry, entry->arrival);
    entry->tails = pathsOf(lanes);
  }
  const auto old = llvm::make_range(row.toDo.rbegin(), row.toDo.rbegin() + count);
  if (longestThrough(window) > longestThrough(old) + allowance)
    return false;
  if (std::ssize(window) != count)
    row.toDo.resize(row.toDo.size() - count + window.size());
  std::ranges::copy(window, row.toDo.rbegin());
  return true;
}

} // namespace schedc::search
