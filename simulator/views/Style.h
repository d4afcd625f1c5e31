// The colours, words and scales that all views share.
#pragma once

#include "simulator/Simulate.h"

#include <map>

namespace schedc {

struct Colour {
  int red;
  int green;
  int blue;

  bool operator==(const Colour &) const = default;
  /// "#rrggbb".
  std::string hex() const;
  /// Black or white, whichever reads better on this.
  Colour ink() const;
};

inline constexpr Colour collectiveColour = {190, 180, 168};
/// In a summary, of passes that alternate.
inline constexpr Colour alternatingColour = {150, 168, 190};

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

/// Lines of at most `columns`, broken at spaces where there are any. `words` must be printable.
std::vector<std::string> wrapped(llvm::StringRef words, int columns);

/// The part of `time` within `bounds`, or if there is none, the instant of `bounds` nearest to it.
inline Interval clipped(Interval time, Interval bounds) {
  const double start = std::clamp(time.start, bounds.start, bounds.end);
  return {start, std::clamp(time.end, start, bounds.end)};
}

/// An instant on the edge of `bounds` does, and a length of time that only touches them does not.
inline bool reachesInto(Interval time, Interval bounds) {
  return time.length() > 0 ? clipped(time, bounds).length() > 0 : clipped(time, bounds) == time;
}

/// A round step, 1, 2 or 5 times a power of ten, that is at least `least`.
double tickStep(double least);

/// Whether `instruction` is drawn in a rank's row of cells. Copies have a lane of their own, and a
/// D has no length.
inline bool isCell(const Instruction &instruction) {
  return instruction.op == Op::Compute && computes(instruction.action().pass);
}

struct PhaseRun {
  llvm::StringRef name;
  Interval time;
};

/// The stretches of `rank`'s time that lie in one named phase.
std::vector<PhaseRun> phaseRuns(const Timeline &timeline, int rank);

} // namespace schedc
