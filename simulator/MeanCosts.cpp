#include "simulator/MeanCosts.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

Costs meanCostsOf(const Timeline &timeline) {
  struct Mean {
    double sum = 0;
    int count = 0;

    double value() const { return sum / std::max(count, 1); }
  };
  const Shape &shape = timeline.program.shape;
  std::vector<std::array<Mean, 4>> means(shape.stages());
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    Mean *previous = nullptr;
    Interval previousTime;
    for (const auto &[each, time] : llvm::zip(rank.instructions, times)) {
      if (each.op != Op::Compute)
        continue;
      // Both steps of an overlapped cell may claim the same time, and then they share it.
      const double shared = previous && time == previousTime ? time.length() / 2 : 0;
      if (previous)
        previous->sum -= shared;
      previous = &means[each.action().stage][static_cast<size_t>(each.action().pass)];
      *previous = {previous->sum + time.length() - shared, previous->count + 1};
      previousTime = time;
    }
  }
  Costs costs(shape.stages());
  for (const auto &[stage, mean] : llvm::zip(costs.stages, means)) {
    const auto &[forward, backward, input, weight] = mean; // In the order of `Pass`.
    stage = {.forward = forward.value(),
             .backwardInput = input.value(),
             .backwardWeight = weight.value(),
             .backward = backward.value()};
  }
  return costs;
}

} // namespace schedc
