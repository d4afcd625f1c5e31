// Which rank's turn is next.
#pragma once

#include "compiler/Costs.h"

#include <bit>

namespace schedc::search {

/// A time for each rank, in a tournament tree. Unlike a heap it has no branch to mispredict. Of
/// equal times the lower rank's comes first, as in the simulator.
class Agenda {
public:
  static constexpr double never = Costs::unlimited;

  explicit Agenda(unsigned ranks) : leaves(std::bit_ceil(ranks)), turns(2 * leaves) {}

  void set(int rank, double time) {
    size_t node = leaves + rank;
    Turn first = turns[node] = {std::bit_cast<uint64_t>(time), static_cast<uint64_t>(rank)};
    for (; node > 1; node /= 2) {
      const Turn &other = turns[node ^ 1];
      const uint64_t isOtherLower = node & 1;
      const uint64_t takesOther = -static_cast<uint64_t>(other.time < first.time + isOtherLower);
      first.rank ^= (first.rank ^ other.rank) & takesOther;
      first.time = std::min(first.time, other.time);
      turns[node / 2] = first;
    }
  }

  bool isEmpty() const { return turns[1].time == Turn().time; }
  int next() const { return static_cast<int>(turns[1].rank); }

private:
  struct Turn {
    /// Times are not negative, so their bits order as they do.
    uint64_t time = std::bit_cast<uint64_t>(never);
    uint64_t rank = 0;
  };

  size_t leaves;
  std::vector<Turn> turns;
};

} // namespace schedc::search
