// When a rank's copies to and from its host are meant to run.
#pragma once

#include "tuner/Problem.h"

#include <map>

namespace schedc::search {

class CopyLane {
public:
  /// The start of the first gap of `length` from `time` on.
  double firstGapFrom(double time, double length) const {
    auto next = bookings.upper_bound(time);
    if (next != bookings.begin())
      time = std::max(time, std::prev(next)->second);
    for (; next != bookings.end() && !meets(time + length, next->first); ++next)
      time = next->second;
    return time;
  }

  /// The start of the last gap of `length` that ends by `time`.
  double lastGapUntil(double time, double length) const {
    for (auto before = std::make_reverse_iterator(bookings.lower_bound(time));
         before != bookings.rend() && !meets(before->second + length, time); ++before)
      time = before->first;
    return time - length;
  }

  /// Bookings that touch become one, so that a full lane is quick to search.
  void book(double start, double length) {
    double end = start + length;
    auto other = bookings.upper_bound(start);
    if (other != bookings.begin() && meets(start, std::prev(other)->second))
      --other;
    for (; other != bookings.end() && meets(other->first, end); other = bookings.erase(other)) {
      start = std::min(start, other->first);
      end = std::max(end, other->second);
    }
    bookings.emplace(start, end);
  }

private:
  /// The end of each, by its start.
  std::map<double, double> bookings;
};

} // namespace schedc::search
