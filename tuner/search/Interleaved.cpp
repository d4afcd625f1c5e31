#include "tuner/search/Interleaved.h"

#include <cmath>

namespace schedc::search {
namespace {

/// The chunks and microbatches of a rank's forwards. The groups differ by one microbatch at most.
std::vector<std::pair<int, int>> visitsOf(int microbatches, int chunks, int groups) {
  std::vector<std::pair<int, int>> visits;
  const auto firstOf = [&](int group) {
    return group * (microbatches / groups) + std::min(group, microbatches % groups);
  };
  for (int group = 0; group < groups; ++group)
    for (int chunk = 0; chunk < chunks; ++chunk)
      for (int microbatch = firstOf(group); microbatch < firstOf(group + 1); ++microbatch)
        visits.emplace_back(chunk, microbatch);
  return visits;
}

} // namespace

bool mayInterleave(const Shape &shape) {
  const int chunks = shape.stages() / shape.ranks;
  return chunks > 1 &&
         shape == Shape::placed(Placement::Loop, shape.ranks, chunks, shape.microbatches);
}

std::optional<Draft> interleavedDraft(const SearchSpace &space, const Policy &policy) {
  const int ranks = space.shape.ranks;
  const int microbatches = space.shape.microbatches;
  const int chunks = space.shape.stages() / ranks;
  // A split backward needs a slope of 1, and a whole one up to 2. Half of the policies take 1.
  const double slope = std::max(1.0, policy.between(Trait::Slope, 0, 2));
  const auto aheadOn = [&](int rank, int group) {
    return group * (chunks - 1) + static_cast<int>(std::lround(slope * (ranks - 1 - rank)));
  };

  double activation = 0;
  for (int stage = 0; stage < space.shape.stages(); stage += ranks)
    activation +=
        static_cast<double>(space.graph.sizeOf(Value::Activation, {stage, Pass::Forward, 0}));
  int largest = std::min(ranks, microbatches);
  while (largest > 0 &&
         (aheadOn(0, largest) + 1) * activation / chunks > static_cast<double>(space.room.front()))
    --largest;
  if (largest == 0)
    return std::nullopt;
  // Half of the policies take the largest.
  const auto wanted =
      static_cast<int>(std::ceil(largest * std::min(1.0, policy.between(Trait::Group, 0.5, 1.5))));
  const int groups = (microbatches + wanted - 1) / wanted;
  const std::vector<std::pair<int, int>> visits = visitsOf(microbatches, chunks, groups);

  Draft draft(ranks);
  const auto count = static_cast<int>(visits.size());
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<Action> &row = draft[rank];
    const int ahead = std::min(count, aheadOn(rank, (microbatches + groups - 1) / groups));
    for (int turn = 0; turn < count + ahead; ++turn) {
      if (turn < count)
        row.emplace_back(visits[turn].first * ranks + rank, Pass::Forward, visits[turn].second);
      if (turn < ahead)
        continue;
      const auto [chunk, microbatch] = visits[turn - ahead];
      const Action input((chunks - 1 - chunk) * ranks + rank, Pass::Input, microbatch);
      if (!space.maySplit() ||
          (space.stages[input.stage].favoursWhole && policy[Trait::Wholeness] > 0.5))
        row.push_back(input.as(Pass::Backward));
      else
        row.insert(row.end(), {input, input.as(Pass::Weight)});
    }
  }
  return draft;
}

} // namespace schedc::search
