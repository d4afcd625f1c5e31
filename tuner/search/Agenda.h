// Which rank's turn is next.
#pragma once

#include "compiler/Costs.h"
#include "compiler/Limits.h"

#include <bit>

namespace schedc::search {

/// A time for each rank, in a tournament tree. Unlike a heap it has no branch to mispredict.
class Agenda {
public:
  static constexpr double never = Costs::unlimited;

  explicit Agenda(unsigned ranks) : leaves(std::bit_ceil(ranks)), keys(2 * leaves, neverKey) {}

  /// Times are not negative, so their bits order as they do. The lowest ones give way to the rank.
  void set(int rank, double time) {
    size_t node = leaves + rank;
    uint64_t key = keys[node] = (std::bit_cast<uint64_t>(time) & ~rankMask) | rank;
    for (; node > 1; node /= 2)
      keys[node / 2] = key = std::min(key, keys[node ^ 1]);
  }

  bool hasTurn(int rank) const { return keys[leaves + rank] < neverKey; }
  bool isEmpty() const { return keys[1] >= neverKey; }
  int next() const { return static_cast<int>(keys[1] & rankMask); }

private:
  static constexpr uint64_t rankMask = std::bit_ceil<uint64_t>(limits::ranks) - 1;
  static constexpr uint64_t neverKey = std::bit_cast<uint64_t>(never);

  size_t leaves;
  std::vector<uint64_t> keys;
};

} // namespace schedc::search
