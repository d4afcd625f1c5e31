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
  std::vector<std::array<Mean, verbs.size()>> means(shape.stages());
  Mean copy;
  for (const auto &[rank, times] : llvm::zip(timeline.program.ranks, timeline.times)) {
    Mean *previous = nullptr;
    Interval previousTime;
    for (const auto &[instruction, time] : llvm::zip(rank.instructions, times)) {
      if (instruction.lane() == Lane::Copy)
        copy = {copy.sum + time.length(), copy.count + 1};
      if (instruction.op != Op::Compute || !computes(instruction.action().pass))
        continue;
      // Both steps of an overlapped cell may claim the same time, and then they share it.
      const double shared = previous && time == previousTime ? time.length() / 2 : 0;
      if (previous)
        previous->sum -= shared;
      previous = &means[instruction.action().stage][static_cast<size_t>(instruction.action().pass)];
      *previous = {previous->sum + time.length() - shared, previous->count + 1};
      previousTime = time;
    }
  }
  Costs costs(shape.stages());
  for (const auto &[stage, byPass] : llvm::zip(costs.stages, means)) {
    const auto meanOf = [&](Pass pass) { return byPass[static_cast<size_t>(pass)].value(); };
    stage = {.forward = meanOf(Pass::Forward),
             .backwardInput = meanOf(Pass::Input),
             .backwardWeight = meanOf(Pass::Weight),
             .backward = meanOf(Pass::Backward),
             .recompute = meanOf(Pass::Recompute)};
  }
  if (copy.value() > 0) // An activation has the size 1.
    costs.hostBandwidth = 1 / copy.value();
  return costs;
}

} // namespace schedc
