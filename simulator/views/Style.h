// The colours, words and scales that all views share.
#pragma once

#include "simulator/Simulate.h"

namespace schedc {

struct Colour {
  int red;
  int green;
  int blue;

  /// "#rrggbb".
  std::string hex() const;
  /// Black or white, whichever reads better on this.
  Colour ink() const;
};

/// A hue for each pass, which colour-blind readers can tell apart, and a darker shade for each
/// later chunk of a rank.
class Palette {
public:
  explicit Palette(const Shape &shape);

  int chunks() const { return mostChunks; }
  Colour of(Pass pass, int chunk) const;
  Colour of(Action action) const { return of(action.pass, chunkOfStage[action.stage]); }

private:
  std::vector<int> chunkOfStage;
  int mostChunks = 1;
};

/// "forward", "input gradient".
llvm::StringRef meaningOf(Pass pass);

/// The passes that occur in `program`, for a legend.
std::vector<Pass> passesIn(const Program &program);

/// "1f1b.sched: 4 ranks, 4 stages, 8 microbatches". It is printable, but not escaped.
std::string titleOf(const Shape &shape, const Provenance &provenance);

/// "makespan 33, bubble 27.3%".
std::string captionOf(const Figures &figures);

/// A round step, 1, 2 or 5 times a power of ten, that is at least `least`.
double tickStep(double least);

struct PhaseRun {
  llvm::StringRef name;
  Interval time;
};

/// The stretches of `rank`'s time that lie in one named phase.
std::vector<PhaseRun> phaseRuns(const Timeline &timeline, int rank);

/// The time of the shortest cell that takes any, or 1.
double shortestCell(const Timeline &timeline);

} // namespace schedc
