// How fast a rank whose memory is full can take in more microbatches.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bound {

/// How many things of `size` fit in `room`, up to `most`. It errs on the generous side.
int64_t countWithin(const TuningProblem &problem, double room, double size, int64_t most);

/// It counts a rank's forwards, and its I passes, in the order in which they run, whatever their
/// stages. Each has the least time and size that it has in any stage of the rank.
class Turnover {
public:
  /// `problem` is eased, and `room` holds one microbatch in all of `stages`.
  Turnover(const TuningProblem &problem, llvm::ArrayRef<int> stages, double room);

  /// The least time from the start of the rank's first I to the start of the F that is `beyond`
  /// more than the slots. That is from 1 to `slots`.
  double untilForward(int64_t beyond) const {
    return workToFree(beyond) + static_cast<double>(beyond - 1) * least.forward;
  }
  /// The same backwards in time: from the end of an I to the end of the rank's last F.
  double afterInput(int64_t beyond) const {
    return untilForward(beyond) - least.backwardInput + least.forward;
  }
  /// The least time from the end of an I to the start of the F that takes its slot.
  double handOver() const { return workToFree(1) - least.backwardInput; }

  /// The most activations that the rank can hold.
  int64_t slots;

private:
  double workToFree(int64_t wanted) const;

  StageCosts least;
  /// How many retained parts fit with no slot empty, with one, and so on.
  std::vector<int64_t> pendingByEmptySlots;
};

} // namespace schedc::bound
