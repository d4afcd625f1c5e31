// The colours, words and scales that all views share.
#pragma once

#include "simulator/Simulate.h"

#include <map>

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
  Colour of(Action action) const { return of(action.pass, chunkOf(action)); }
  int chunkOf(Action action) const {
    return chunkOfCopy.at({shape.rankOf(action), int{action.stage}});
  }

private:
  Shape shape;
  /// By rank and stage.
  std::map<std::pair<int, int>, int> chunkOfCopy;
  int mostChunks = 1;
};

/// The passes that occur in `program`, for a legend.
std::vector<Pass> passesIn(const Program &program);

/// "1f1b.sched: 4 ranks, 4 stages, 8 microbatches". It is printable, but not escaped.
std::string titleOf(const Shape &shape, const Provenance &provenance);

/// "makespan 33, bubble 27.3%".
std::string captionOf(const Figures &figures);

/// A round step, 1, 2 or 5 times a power of ten, that is at least `least`.
double tickStep(double least);

/// Whether `instruction` is drawn in a rank's row of cells. Copies have a lane of their own, and a
/// D has no length.
inline bool isCell(const Instruction &instruction) {
  return instruction.op == Op::Compute && computes(instruction.action().pass);
}

/// Whether any rank spends time on `lane`.
bool usesLane(const Timeline &timeline, Lane lane);

struct PhaseRun {
  llvm::StringRef name;
  Interval time;
};

/// The stretches of `rank`'s time that lie in one named phase.
std::vector<PhaseRun> phaseRuns(const Timeline &timeline, int rank);

/// The time of the shortest cell that takes any, or 1.
double shortestCell(const Timeline &timeline);

} // namespace schedc
