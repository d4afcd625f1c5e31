// How one cost of one stage depends on the size of a microbatch.
#pragma once

#include "schedc/StepTuning.h"

#include "llvm/ADT/ArrayRef.h"

#include <array>

namespace schedc {

struct Sample {
  MicrobatchSize size;
  double value = 0;
};

/// A best guess.
struct TimeCurve {
  /// The seconds for a microbatch, for each of its tokens, and for each token x length.
  std::array<double, 3> factors = {};

  /// No factor is negative. The time is in proportion to the tokens, unless the samples have enough
  /// sizes to show otherwise.
  static TimeCurve fittedTo(llvm::ArrayRef<Sample> samples);

  bool isKnown() const { return factors != std::array<double, 3>(); }
  double at(MicrobatchSize size) const;
};

/// An upper bound. It holds for any sum of terms that grow in proportion to the rows at most, and
/// with the square of the length at most. A fit would not do, since half of its errors are low.
class MemoryCurve {
public:
  void add(Sample sample);
  /// The most that was seen at each size, by rising size.
  llvm::ArrayRef<Sample> samples() const { return largest; }

  bool isKnown() const { return !largest.empty(); }
  /// 0 if nothing is known.
  double at(MicrobatchSize size) const;

private:
  std::vector<Sample> largest;
};

} // namespace schedc
