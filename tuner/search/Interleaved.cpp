#include "tuner/search/Interleaved.h"

#include <cmath>

namespace schedc::search {
namespace {

/// A microbatch's visit to a chunk. Backwards count their chunks from the last.
struct Visit {
  int chunk;
  int microbatch;
};

/// What a rank runs in each turn, if anything.
using Turns = std::vector<std::optional<Visit>>;

/// The groups differ by one microbatch at most.
Turns groupedTurns(int microbatches, int chunks, int groups) {
  Turns turns;
  const auto firstOf = [&](int group) {
    return group * (microbatches / groups) + std::min(group, microbatches % groups);
  };
  for (int group = 0; group < groups; ++group)
    for (int chunk = 0; chunk < chunks; ++chunk)
      for (int microbatch = firstOf(group); microbatch < firstOf(group + 1); ++microbatch)
        turns.emplace_back(Visit{chunk, microbatch});
  return turns;
}

/// `strides` are the least turns from each chunk to the next. A microbatch comes as many turns
/// after the one before it as there are chunks, so its own turns must differ modulo that number.
Turns staggeredTurns(int microbatches, llvm::ArrayRef<double> strides) {
  const int chunks = static_cast<int>(strides.size()) + 1;
  Turns turns;
  std::vector<bool> isTaken(chunks);
  for (int chunk = 0, turn = 0; chunk < chunks; ++chunk) {
    if (chunk > 0)
      turn += static_cast<int>(std::ceil(strides[chunk - 1]));
    while (isTaken[turn % chunks])
      ++turn;
    isTaken[turn % chunks] = true;
    turns.resize(turn + (microbatches - 1) * chunks + 1);
    for (int microbatch = 0; microbatch < microbatches; ++microbatch)
      turns[turn + microbatch * chunks] = {chunk, microbatch};
  }
  return turns;
}

/// A split backward needs a slope of 1, and a whole one up to 2. Half of the policies take 1.
double slopeOf(const Policy &policy) { return std::max(1.0, policy.between(Trait::Slope, 0, 2)); }

/// How many more turns the forwards of `rank` are ahead than those of the last rank.
int leadOf(int rank, const Shape &shape, const Policy &policy) {
  return static_cast<int>(std::lround(slopeOf(policy) * (shape.ranks - 1 - rank)));
}

/// On the last rank the backwards begin `ahead` turns after the forwards.
Draft draftOfTurns(const SearchSpace &space, const Policy &policy, const Turns &forwards,
                   const Turns &backwards, int ahead) {
  const int ranks = space.shape.ranks;
  const int chunks = space.shape.stages() / ranks;
  const auto visitAt = [](const Turns &turns, int turn) {
    return turn >= 0 && turn < std::ssize(turns) ? turns[turn] : std::nullopt;
  };
  Draft draft(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<Action> &row = draft[rank];
    const int lead = ahead + leadOf(rank, space.shape, policy);
    for (int turn = 0; turn < std::max(std::ssize(forwards), lead + std::ssize(backwards));
         ++turn) {
      if (const std::optional<Visit> visit = visitAt(forwards, turn))
        row.emplace_back(visit->chunk * ranks + rank, Pass::Forward, visit->microbatch);
      const std::optional<Visit> visit = visitAt(backwards, turn - lead);
      if (!visit)
        continue;
      const Action input((chunks - 1 - visit->chunk) * ranks + rank, Pass::Input,
                         visit->microbatch);
      if (space.takesWhole(input.stage, policy))
        row.push_back(input.as(Pass::Backward));
      else
        row.insert(row.end(), {input, input.as(Pass::Weight)});
    }
  }
  return draft;
}

} // namespace

bool mayInterleave(const Shape &shape) {
  const int chunks = shape.stages() / shape.ranks;
  return chunks > 1 &&
         shape == Shape::placed(Placement::Loop, shape.ranks, chunks, shape.microbatches);
}

std::optional<Draft> groupedDraft(const SearchSpace &space, const Policy &policy) {
  const int ranks = space.shape.ranks;
  const int microbatches = space.shape.microbatches;
  const int chunks = space.shape.stages() / ranks;
  double activation = 0;
  for (int stage = 0; stage < space.shape.stages(); stage += ranks)
    activation +=
        static_cast<double>(space.graph.sizeOf(Value::Activation, {stage, Pass::Forward, 0}));
  const auto fits = [&](int group) {
    const int held = group * (chunks - 1) + leadOf(0, space.shape, policy) + 1;
    return held * activation / chunks <= static_cast<double>(space.room.front());
  };
  int largest = std::min(ranks, microbatches);
  while (largest > 0 && !fits(largest))
    --largest;
  if (largest == 0)
    return std::nullopt;
  // Half of the policies take the largest.
  const auto wanted =
      static_cast<int>(std::ceil(largest * std::min(1.0, policy.between(Trait::Group, 0.5, 1.5))));
  const int groups = (microbatches + wanted - 1) / wanted;
  const Turns turns = groupedTurns(microbatches, chunks, groups);
  return draftOfTurns(space, policy, turns, turns,
                      (microbatches + groups - 1) / groups * (chunks - 1));
}

/// A forward crosses a rank in about a third of a turn, and a gradient in the rest of the slope.
std::optional<Draft> staggeredDraft(const SearchSpace &space, const Policy &policy) {
  constexpr double forwardShare = 1.0 / 3;
  constexpr double leastStretch = 0.75;
  constexpr double mostStretch = 1.75;
  const int ranks = space.shape.ranks;
  const int microbatches = space.shape.microbatches;
  const int chunks = space.shape.stages() / ranks;
  const auto strideFor = [&](Trait trait, double share) {
    return ranks * share * policy.between(trait, leastStretch, mostStretch);
  };
  std::vector<double> forwardStrides;
  std::vector<double> backwardStrides;
  for (int stage = 0; stage + ranks < space.shape.stages(); stage += ranks) {
    const double lag =
        chunks * (space.headstartOf(stage, policy) - space.headstartOf(stage + ranks, policy));
    forwardStrides.push_back(lag + strideFor(Trait::ForwardStride, forwardShare));
    backwardStrides.push_back(lag +
                              strideFor(Trait::BackwardStride, slopeOf(policy) - forwardShare));
  }
  std::ranges::reverse(backwardStrides);
  const Turns forwards = staggeredTurns(microbatches, forwardStrides);
  const int lastChunksTurn = static_cast<int>(forwards.size()) - 1 - (microbatches - 1) * chunks;
  return draftOfTurns(space, policy, forwards, staggeredTurns(microbatches, backwardStrides),
                      lastChunksTurn);
}

} // namespace schedc::search
