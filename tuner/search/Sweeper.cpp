#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace schedc::search {
namespace {

constexpr double never = Agenda::never;
constexpr int widestWindow = 8;
/// How many cells a move overtakes, and how many it moves: mostly few.
constexpr std::array<int, 8> skips = {1, 1, 1, 1, 2, 2, 3, 4};
constexpr std::array<int, 8> pulls = {1, 1, 1, 1, 1, 2, 2, 3};
/// The input and the output of a W. It holds zero.
constexpr int noTensor = 0;

/// Quantiles of the exponential distribution, which spare the inner loop a logarithm.
const std::array<double, 256> &exponentials() {
  static const auto table = [] {
    std::array<double, 256> values{};
    for (size_t index = 0; index < values.size(); ++index)
      values[index] = -std::log((static_cast<double>(index) + 0.5) / values.size());
    return values;
  }();
  return table;
}

bool sharesQueue(Kind first, Kind second) {
  return stageIn(first) == stageIn(second) && roleOf(passIn(first)) == roleOf(passIn(second));
}

} // namespace

Sweeper::Sweeper(const SearchSpace &space, const Draft &draft)
    : space(space), rows(draft.size()), pending(space.shape.stages()), agenda(draft.size()) {
  const int microbatches = space.shape.microbatches;
  const int hops = 2 * space.shape.stages();
  arrivals.resize(1 + (hops + 1) * microbatches);
  std::vector<int> counts(hops, microbatches);
  for (auto &&[row, kinds] : llvm::zip(rows, draft)) {
    row.toDo.reserve(kinds.size() + 1);
    row.done.reserve(kinds.size() + 1);
    row.done.push_back({none, noTensor, noTensor, 0, 0});
    for (const Kind kind : llvm::reverse(kinds)) {
      Entry &entry = row.done.emplace_back(Entry{kind, noTensor, noTensor, 0, 0});
      if (passIn(kind) == Pass::Weight)
        continue;
      const int hop = space.hopOf(stageIn(kind), passIn(kind));
      entry.input = 1 + hop * microbatches + --counts[hop];
      entry.output = entry.input + microbatches;
    }
  }
  simulate([](Row &) {});
}

void Sweeper::sweep(Heat heat, Random &random) {
  const std::array<double, 256> &noise = exponentials();
  harmless = length - heat.margin;
  simulate([&](Row &row) {
    const uint64_t dice = random.bits(); // A byte for each decision.
    const double allowance = heat.temperature * noise[dice & 255];
    const Kind kind = row.toDo.back().kind;
    if (!isMirrored && (dice >> 8 & 3) == 0) {
      if (passIn(kind) == Pass::Backward && space.maySplit())
        return tryToSplit(row, static_cast<int>(dice >> 16 & 3), allowance);
      if (passIn(kind) == Pass::Input && space.favoursWhole(stageIn(kind)))
        return tryToJoin(row, allowance);
    }
    tryToPull(row, skips[dice >> 16 & 7], pulls[dice >> 24 & 7], allowance);
  });
}

void Sweeper::copyTo(Draft &draft) const {
  draft.resize(rows.size());
  for (auto &&[kinds, row] : llvm::zip(draft, rows)) {
    kinds.resize(row.done.size() - 1);
    llvm::transform(llvm::drop_begin(row.done), kinds.begin(),
                    [](const Entry &entry) { return entry.kind; });
    if (isMirrored)
      std::ranges::reverse(kinds);
  }
}

/// Cells take their turns in the order in which they end. By then every cell that could gain from
/// overtaking one has its input.
template <typename Move> void Sweeper::simulate(Move move) {
  isMirrored = !isMirrored;
  effects = isMirrored ? space.mirrored.data() : space.effects.data();
  const int microbatches = space.shape.microbatches;
  std::fill(arrivals.begin() + 1, arrivals.end(), never);
  std::fill_n(isMirrored ? arrivals.end() - microbatches : arrivals.begin() + 1, microbatches, 0);
  for (int rank = 0; rank < space.shape.ranks; ++rank) {
    Row &row = rows[rank];
    std::swap(row.toDo, row.done);
    row.now = isMirrored ? space.handicaps[rank] : 0;
    row.done.assign(1, {none, noTensor, noTensor, 0, row.now});
    row.linkFreeAt = 0;
    row.free = space.room[rank];
    plan(rank);
  }
  while (!agenda.isEmpty()) {
    const int rank = agenda.next();
    move(rows[rank]);
    runNext(rank);
  }
  length = 0;
  for (const auto &[row, handicap] : llvm::zip(rows, space.handicaps)) {
    assert(row.toDo.size() == 1 && "a move made a deadlock");
    length = std::max(length, row.now + (isMirrored ? 0 : handicap));
  }
}

inline void Sweeper::plan(int rank) {
  const Row &row = rows[rank];
  const Entry &next = row.toDo.back();
  agenda.set(rank, next.kind == none
                       ? never
                       : std::max(row.now, arrivals[next.input]) + effects[next.kind].time);
}

inline void Sweeper::runNext(int rank) {
  Row &row = rows[rank];
  const Entry entry = row.toDo.back();
  row.toDo.pop_back();
  const Effect &effect = effects[entry.kind];
  const double arrival = arrivals[entry.input];
  row.now = std::max(row.now, arrival) + effect.time;
  row.free -= effect.memory;
  pending[stageIn(entry.kind)] += effect.pending;
  row.done.push_back({entry.kind, entry.output, entry.input, arrival, row.now});

  if (effect.destination == none) {
    arrivals[entry.output] = 0; // The order of the row sees to the rest.
  } else {
    double leaves = row.now;
    if (effect.transfer > 0)
      leaves = queueTransfer(effect, leaves, row.linkFreeAt, rows[effect.destination].linkFreeAt);
    arrivals[entry.output] = leaves + effect.delay;
    if (rows[effect.destination].toDo.back().input == entry.output)
      plan(effect.destination);
  }
  plan(rank);
}

/// Lets `pulled` cells overtake the next `skipped`. They have their inputs, so nothing deadlocks.
inline void Sweeper::tryToPull(Row &row, int skipped, int pulled, double allowance) {
  const int count = skipped + pulled;
  if (count >= std::ssize(row.toDo))
    return;
  const auto next = row.toDo.rbegin();
  std::array<Entry, widestWindow> cells;
  for (int index = 0; index < pulled; ++index) {
    const Entry &entry = cells[index] = next[skipped + index];
    int waiting = pending[stageIn(entry.kind)] + effects[entry.kind].pending;
    bool hasInput = arrivals[entry.input] != never;
    for (int before = 0; before < index; ++before) {
      hasInput |= cells[before].output == entry.input;
      if (stageIn(cells[before].kind) == stageIn(entry.kind))
        waiting += effects[cells[before].kind].pending;
    }
    if (!hasInput || waiting < 0)
      return;
    for (int before = 0; before < skipped; ++before)
      if (sharesQueue(next[before].kind, entry.kind))
        return;
  }
  std::copy_n(next, skipped, cells.begin() + pulled);
  replaceIfShort(row, count, {cells.data(), static_cast<size_t>(count)}, allowance);
}

/// Makes a B of the next cell, an I, and its stage's next W.
void Sweeper::tryToJoin(Row &row, double allowance) {
  const auto next = row.toDo.rbegin();
  const int stage = stageIn(next->kind);
  std::array<Entry, widestWindow> cells;
  for (int index = 0; index < widestWindow && next[index].kind != none; ++index) {
    if (next[index].kind == kindOf(stage, Pass::Weight)) {
      cells[0].kind = kindOf(stage, Pass::Backward);
      return replaceIfShort(row, index + 1, {cells.data(), static_cast<size_t>(index)}, allowance);
    }
    cells[index] = next[index];
  }
}

/// Makes an I of the next cell, a B, and puts its W up to `deferral` cells later.
void Sweeper::tryToSplit(Row &row, int deferral, double allowance) {
  const auto next = row.toDo.rbegin();
  const int stage = stageIn(next->kind);
  std::array<Entry, widestWindow> cells;
  int count = 0;
  for (; count <= deferral && next[count].kind != none && arrivals[next[count].input] != never;
       ++count)
    cells[count] = next[count];
  cells[0].kind = kindOf(stage, Pass::Input);
  cells[count] = {kindOf(stage, Pass::Weight), noTensor, noTensor, 0, 0};
  replaceIfShort(row, count, {cells.data(), static_cast<size_t>(count + 1)}, allowance);
}

/// Puts `cells` in the place of the next `count`, if they fit and the longest path through them
/// grows by no more than `allowance`.
inline void Sweeper::replaceIfShort(Row &row, int count, llvm::ArrayRef<Entry> cells,
                                    double allowance) {
  Units free = row.free;
  for (const Entry &entry : cells)
    if ((free -= effects[entry.kind].memory) < 0)
      return;

  const auto next = row.toDo.rbegin();
  double toFinish = next[count].toFinish;
  const auto longestThrough = [&](const auto &window) {
    double now = row.now;
    double longest = harmless;
    for (const Entry &entry : window) {
      const double arrival = arrivals[entry.input];
      now = std::max(now, arrival == never ? 0 : arrival) + effects[entry.kind].time;
      longest = std::max(longest, now + entry.afterOutput);
    }
    return std::max(longest, now + toFinish);
  };
  if (longestThrough(cells) > longestThrough(llvm::make_range(next, next + count)) + allowance)
    return;

  row.toDo.resize(row.toDo.size() - count);
  for (Entry entry : llvm::reverse(cells)) {
    entry.toFinish = toFinish = std::max(toFinish, entry.afterOutput) + effects[entry.kind].time;
    row.toDo.push_back(entry);
  }
}

} // namespace schedc::search
