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

inline void Sweeper::tryAMove(Row &row, double temperature, Random &random) {
  // How many entries a pull overtakes, and how many it moves: mostly few.
  static constexpr std::array<int, 8> skips = {1, 1, 1, 1, 2, 2, 3, 4};
  static constexpr std::array<int, 8> skipsAmongCopies = {1, 1, 2, 2, 3, 4, 5, 6};
  static constexpr std::array<int, 8> pulls = {1, 1, 1, 1, 1, 2, 2, 3};
  static constexpr int longestDeferral = 3;
  const auto dice = std::bit_cast<std::array<uint8_t, 8>>(random.bits());
  const double allowance = temperature * exponentials[dice[0]];
  const Action next = row.at(0).action;
  // One backward in eight tries its other form.
  if (dice[1] % 8 == 0) {
    if (next.pass == Pass::Backward && space.maySplit())
      return tryToSplit(row, dice[2] % (longestDeferral + 1), allowance);
    if (next.pass == Pass::Input && space.stages[next.stage].favoursWhole)
      return tryToJoin(row, allowance);
  }
  tryToPull(row, (hasCopies ? skipsAmongCopies : skips)[dice[2] % skips.size()],
            pulls[dice[3] % pulls.size()], allowance);
}

/// A recipe keeps its order. So do the microbatches of a stage, unless they differ.
inline bool Sweeper::mayOvertake(const Entry &later, const Entry &earlier) const {
  const Action action = later.action;
  if (action.stage != earlier.action.stage)
    return true;
  if (action.microbatch == earlier.action.microbatch)
    return false;
  return roleOf(action.pass) != roleOf(earlier.action.pass) ||
         (!graph.areAlike && !(space.problem.keepsOrder && action.pass == Pass::Forward));
}

/// Whether all that `entry` needs from other tasks has been made, or is made by those `before` it.
inline bool Sweeper::hasInputs(const Entry &entry, llvm::ArrayRef<Entry> before) const {
  int missing = arrivals[entry.port].missing;
  if (missing > 0)
    for (const Entry &other : before)
      for (const Output &output : graph.outputsOf(other.port))
        missing -= output.port == entry.port ? 1 : 0;
  return missing == 0;
}

/// Lets `pulled` entries overtake the next `skipped`. They have their inputs, so nothing deadlocks.
inline void Sweeper::tryToPull(Row &row, int skipped, int pulled, double allowance) {
  int count = skipped + pulled;
  if (count > row.left())
    return;
  Window window;
  for (int index = skipped; index < count; ++index) {
    const Entry &entry = row.at(index);
    if (!hasInputs(entry, window))
      return;
    for (int before = 0; before < skipped; ++before)
      if (!mayOvertake(entry, row.at(before)))
        return;
    window.push_back(entry);
  }
  for (int index = 0; index < skipped; ++index)
    window.push_back(row.at(index));
  if (hasCopies) {
    if (count < row.left() && isDrop(row.at(count)))
      window.push_back(row.at(count++));
    if (!postponeDrops(row, window))
      return;
  }
  replaceIfShort(row, count, window, allowance);
}

/// Moves each drop to just before the first entry that needs its room, or comes next in its recipe.
/// Returns whether there was room.
inline bool Sweeper::postponeDrops(const Row &row, Window &window) const {
  if (llvm::none_of(window, isDrop))
    return true;
  Window drops;
  Window others;
  for (const Entry &entry : window)
    (isDrop(entry) ? drops : others).push_back(entry);
  window.clear();
  Units free = row.free;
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
  // The next entry is run at once, so it must have its inputs.
  return arrivals[window.front().port].missing == 0;
}

/// Makes a B of the next entry, an I, and its W. Where microbatches are alike any W of the stage
/// will do, and the later one takes its place.
inline void Sweeper::tryToJoin(Row &row, double allowance) {
  static constexpr int furthest = 7;
  const Action input = row.at(0).action;
  Window window = {{graph.nodeOf(input.as(Pass::Backward)), row.at(0).afterEnd}};
  window.front().hostCopies = row.at(0).hostCopies;
  for (int index = 1; index <= furthest && index < row.left(); ++index) {
    const Entry entry = row.at(index);
    const Action own = input.as(Pass::Weight);
    if (entry.action == own) {
      replaceIfShort(row, index + 1, window, allowance);
      return;
    }
    if (graph.areAlike && entry.action.as(Pass::Input).stage == own.stage &&
        entry.action.pass == Pass::Weight && entry.action.microbatch < own.microbatch &&
        llvm::none_of(window, [&](const Entry &other) { return other.task() == entry.task(); })) {
      if (replaceIfShort(row, index + 1, window, allowance))
        for (int later = index; later < row.left(); ++later)
          if (row.at(later).action == own)
            return void(static_cast<Node &>(row.at(later)) = entry);
      return;
    }
    window.push_back(entry);
  }
}

/// Makes an I of the next entry, a B, and puts its W up to `deferral` entries later.
inline void Sweeper::tryToSplit(Row &row, int deferral, double allowance) {
  const Action backward = row.at(0).action;
  Window window = {{graph.nodeOf(backward.as(Pass::Input)), row.at(0).afterEnd}};
  window.front().hostCopies = row.at(0).hostCopies;
  int count = 1;
  for (; count <= deferral && count < row.left() && hasInputs(row.at(count), window); ++count)
    window.push_back(row.at(count));
  window.push_back({graph.nodeOf(backward.as(Pass::Weight))});
  replaceIfShort(row, count, window, allowance);
}

inline bool Sweeper::fits(const Row &row, const Window &window) const {
  Units free = row.free;
  Units freeOnHost = row.freeOnHost;
  for (const Entry &entry : window) {
    free -= entry.memory;
    if (entry.hostCopies != 0)
      freeOnHost -= entry.hostCopies * graph.hostSizeOf(entry.action);
    if (free < 0 || freeOnHost < 0)
      return false;
  }
  return true;
}

/// Puts `window` in the place of the next `count` entries, if it fits and the longest path through
/// it grows by no more than `allowance`.
inline bool Sweeper::replaceIfShort(Row &row, int count, Window &window, double allowance) {
  if (!fits(row, window))
    return false;
  const auto longestFrom = [&](Tails first) {
    return std::max(
        {harmless, row.lanes.now() + first.row, row.lanes.now(Lane::Copy) + first.copy});
  };
  const auto longestInto = [&](const Entry &entry) {
    return entry.lane == Lane::Compute ? arrivals[entry.port].time + entry.tails.row : 0;
  };
  double before = longestFrom(row.at(0).tails);
  for (int index = 0; index < count; ++index)
    before = std::max(before, longestInto(row.at(index)));

  double after = 0;
  Tails next = row.at(count).tails;
  for (Entry *entry = window.end(); entry-- != window.begin();) {
    if (entry->lane != Lane::Compute)
      if (const Entry *reader =
              std::find_if(entry + 1, window.end(),
                           [&](const Entry &other) { return other.task() == entry->task(); });
          reader != window.end())
        entry->afterEnd = reader->tails.row;
    next = entry->tails = tailsOf(*entry, next);
    after = std::max(after, longestInto(*entry));
  }
  if (std::max(after, longestFrom(next)) > before + allowance)
    return false;
  row.toDo.resize(row.toDo.size() - count);
  row.toDo.insert(row.toDo.end(), window.rbegin(), window.rend());
  return true;
}

} // namespace schedc::search
