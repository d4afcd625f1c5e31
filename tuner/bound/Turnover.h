// How fast a rank whose memory is full can take in more microbatches.
#pragma once

#include "tuner/Problem.h"

namespace schedc::bound {

/// How many things of `size` fit in `room`, up to `most`. It errs on the generous side.
int64_t countWithin(const TuningProblem &problem, double room, double size, int64_t most);

/// Take a stage and the rank's earlier ones. Before the I of microbatch j has ended there, they
/// have started at most `slots` forwards beyond those of the microbatches before j. Each further
/// forward needs an I to make room, and mostly a W. That work lies between the I and the forward,
/// whatever its order. Each action counts with the least time and size that it has in any stage of
/// the rank.
class Turnover {
public:
  /// `problem` is eased, and `room` holds one microbatch in all of `stages`.
  Turnover(const TuningProblem &problem, llvm::ArrayRef<int> stages, double room);

  /// The least time from the end of that I to the start of the F that is `beyond` more than the
  /// slots, where 1 is the first.
  double gapBefore(int64_t beyond) const {
    return workToFree(beyond) - least.backwardInput +
           static_cast<double>(beyond - 1) * least.forward;
  }

  /// The most activations that the rank can hold.
  int64_t slots;

private:
  double workToFree(int64_t wanted) const;

  StageCosts least;
  /// How many retained parts fit with no slot empty, with one, and so on.
  std::vector<int64_t> pendingByEmptySlots;
};

} // namespace schedc::bound
