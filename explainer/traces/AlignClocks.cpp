#include "explainer/traces/AlignClocks.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// A host's clock and its GPUs' agree to about this.
constexpr double sameClock = 100e-6;

/// The messages from one rank to another.
struct Direction {
  /// The least time from the end of a producer to the start of its consumer, each by its own clock.
  double quickest = Costs::unlimited;
  /// If the receiver never waited, `quickest` holds the time for which tensors lay there too.
  bool wasAwaited = false;
};

/// For each sender, by receiver.
using Directions = std::vector<std::map<int, Direction>>;

/// How long a tensor travels between ranks that have both waited for each other. Their clocks
/// cancel out in a round trip.
double usualLatencyOf(const Directions &directions) {
  std::vector<double> latencies;
  for (const auto &[rank, peers] : llvm::enumerate(directions))
    for (const auto &[peer, there] : peers)
      if (const Direction back = directions[peer].at(rank); there.wasAwaited && back.wasAwaited)
        latencies.push_back((there.quickest + back.quickest) / 2);
  return latencies.empty() ? 0 : medianOf(std::move(latencies));
}

/// By how much the clock of the rank that receives `there` is ahead of its peer's.
double offsetBetween(Direction there, Direction back, bool shareHost, double usualLatency) {
  if (shareHost && std::min(there.quickest, back.quickest) >= -sameClock)
    return 0;
  const double latency = std::min(usualLatency, (there.quickest + back.quickest) / 2);
  if (back.quickest == Costs::unlimited || (there.wasAwaited && !back.wasAwaited))
    return there.quickest - latency;
  if (there.quickest == Costs::unlimited || (back.wasAwaited && !there.wasAwaited))
    return latency - back.quickest;
  return (there.quickest - back.quickest) / 2;
}

Directions directionsOf(const RecordedPipeline &pipeline, const RecordedRows &rows,
                        const Shape &shape, bool takesGradients) {
  ActionTable<std::optional<double>> madeAt(shape, std::nullopt);
  for (const llvm::ArrayRef<RecordedCell> row : rows)
    for (const RecordedCell &cell : row)
      if (cell.isSeen)
        forEachGiven(row, cell, [&](Action action) { madeAt[action] = cell.time.end; });

  Directions directions(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    double free = -Costs::unlimited;
    for (const RecordedCell &cell : rows[rank]) {
      const auto add = [&](Message message) {
        const int sender = shape.rankOf(message.producer);
        const std::optional<double> made = madeAt[message.producer];
        directions[rank][sender]; // The way back is known even if nothing takes it.
        Direction &direction = directions[sender][rank];
        if (!cell.isSeen || !made || (message.isGradient() && !takesGradients))
          return;
        const double origins = pipeline[rank].origin - pipeline[sender].origin;
        direction.quickest = std::min(direction.quickest, origins + cell.time.start - *made);
        // A shorter gap may be no more than the host's way from one action to the next.
        direction.wasAwaited |= cell.time.start - free > cell.time.length() / 10;
      };
      for (const Action action : cell.actions)
        shape.forEachReceived(action, add);
      free = cell.isSeen ? cell.time.end : free;
    }
  }
  return directions;
}

/// Whatever the clocks, a round trip cannot take less than no time.
bool arePossible(const Directions &directions) {
  for (const auto &[rank, peers] : llvm::enumerate(directions))
    for (const auto &[peer, there] : peers)
      if (there.quickest + directions[peer].at(rank).quickest < -sameClock)
        return false;
  return true;
}

} // namespace

std::vector<double> clockOffsets(const RecordedPipeline &pipeline, const RecordedRows &rows,
                                 const Shape &shape) {
  Directions directions = directionsOf(pipeline, rows, shape, /*takesGradients=*/true);
  if (!arePossible(directions)) // A frozen stage may be sent no gradients, and so not wait for any.
    directions = directionsOf(pipeline, rows, shape, /*takesGradients=*/false);
  const double latency = usualLatencyOf(directions);
  std::vector<double> offsets(shape.ranks);
  std::vector<bool> isAligned(shape.ranks);
  isAligned[0] = true;
  for (std::deque<int> aligned = {0}; !aligned.empty(); aligned.pop_front()) {
    const int rank = aligned.front();
    for (const auto &[peer, there] : directions[rank]) {
      const Direction back = directions[peer].at(rank);
      if (isAligned[peer] || std::min(there.quickest, back.quickest) == Costs::unlimited)
        continue;
      const std::string &host = pipeline[rank].host;
      offsets[peer] =
          offsets[rank] +
          offsetBetween(there, back, !host.empty() && host == pipeline[peer].host, latency);
      isAligned[peer] = true;
      aligned.push_back(peer);
    }
  }
  return offsets;
}

} // namespace schedc
