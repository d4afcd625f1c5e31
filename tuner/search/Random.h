// Random numbers that are cheap, and the same with every standard library.
#pragma once

#include <cmath>
#include <cstdint>

namespace schedc::search {

/// SplitMix64.
class Random {
public:
  explicit Random(uint64_t seed) : state(seed) {}

  uint64_t bits() {
    uint64_t mixed = state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
  int below(int count) { return static_cast<int>((bits() >> 32) * count >> 32); }
  /// In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double between(double low, double high) { return low + (high - low) * fraction(); }
  /// Every ratio is equally likely.
  double logBetween(double low, double high) { return low * std::pow(high / low, fraction()); }
  bool chance(double probability) { return fraction() < probability; }

private:
  uint64_t state;
};

/// The temperature of annealing after `done` steps of `length`. It falls by a constant factor.
inline double cooled(double hottest, double coolest, int64_t done, int64_t length) {
  const double progress = static_cast<double>(done) / static_cast<double>(length);
  return hottest > 0 ? hottest * std::pow(coolest / hottest, progress) : 0;
}

} // namespace schedc::search
