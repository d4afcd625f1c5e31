#include "tuner/search/Periodic.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

namespace schedc::search {
namespace {

/// Holds the memory of more microbatches than fit.
using WideUnits = __int128_t;

class Timetable {
public:
  Timetable(const SearchSpace &space, Random &random)
      : space(space), rigidity(std::min(1.0, random.between(0, 1.5))),
        slack(random.chance(0.5) ? 0 : random.fraction() * space.typicalTime),
        prefersWhole(random.chance(0.5)), bookings(space.shape.ranks) {}

  /// Returns whether the result fits the room.
  bool layOut(double newPeriod) {
    period = newPeriod;
    for (std::vector<Booking> &ofRank : bookings)
      ofRank.clear();
    double now = 0;
    const auto add = [&](int stage, Pass pass) {
      const Effect &effect = space.effectOf(stage, pass);
      const double end = book(kindOf(stage, pass), now) + effect.time;
      now = end + effect.delay + slack;
      return end;
    };
    const int stages = space.shape.stages();
    for (int stage = 0; stage < stages; ++stage)
      add(stage, Pass::Forward);
    inputEnds.clear();
    for (int stage = stages - 1; stage >= 0; --stage) {
      if (!space.maySplit() || (prefersWhole && space.favoursWhole(stage)))
        add(stage, Pass::Backward);
      else
        inputEnds.emplace_back(stage, add(stage, Pass::Input));
    }
    // Nothing waits for a W, so they take what gaps are left.
    for (const auto &[stage, end] : inputEnds)
      book(kindOf(stage, Pass::Weight), end);
    return llvm::all_of(llvm::seq(0, space.shape.ranks), [&](int rank) { return fits(rank); });
  }

  Draft draft() const {
    const int microbatches = space.shape.microbatches;
    Draft draft;
    for (const std::vector<Booking> &ofRank : bookings) {
      std::vector<Kind> &row = draft.emplace_back();
      const auto [first, last] = std::ranges::minmax(ofRank, {}, &Booking::lap);
      for (int lap = first.lap; lap < last.lap + microbatches; ++lap)
        for (const Booking &booking : ofRank)
          if (lap >= booking.lap && lap < booking.lap + microbatches)
            row.push_back(booking.kind);
    }
    return draft;
  }

private:
  /// The first microbatch's action starts `lap` periods and `phase` into the step.
  struct Booking {
    double phase;
    int lap;
    Kind kind;
  };

  double widthOf(Kind kind) const { return rigidity * space.effects[kind].time; }

  /// Takes the first gap from `earliest` on, or the widest if none is wide enough.
  double book(Kind kind, double earliest) {
    std::vector<Booking> &taken = bookings[space.shape.rankOfStage[stageIn(kind)]];
    double start = earliest;
    double widest = -Costs::unlimited;
    const double origin = std::floor(earliest / period) * period;
    double from = earliest;
    // From the lap before, whose last booking may reach into this one, to the lap after.
    for (size_t index = 0; index < 3 * taken.size() && widest < widthOf(kind); ++index) {
      const Booking &booking = taken[index % taken.size()];
      const int lap = static_cast<int>(index / taken.size()) - 1;
      const double busyFrom = origin + booking.phase + lap * period;
      if (busyFrom >= earliest && busyFrom - from > widest) {
        widest = busyFrom - from;
        start = from;
      }
      from = std::max(from, busyFrom + widthOf(booking.kind));
    }
    // The remainder is exact, so the order of the bookings is that of their times, and has no
    // cycle.
    const double phase = std::fmod(start, period);
    const Booking booking{phase, static_cast<int>(std::lround((start - phase) / period)), kind};
    taken.insert(std::ranges::upper_bound(taken, phase, {}, &Booking::phase), booking);
    return start;
  }

  /// The steady state is the fullest.
  bool fits(int rank) const {
    WideUnits free = space.room[rank];
    for (const Booking &booking : bookings[rank])
      free += WideUnits{booking.lap} * space.effects[booking.kind].memory;
    return llvm::all_of(bookings[rank], [&](const Booking &booking) {
      return (free -= space.effects[booking.kind].memory) >= 0;
    });
  }

  const SearchSpace &space;
  /// The share of an action's time in which no other may be booked. Only the order is kept, so
  /// an overlap here is merely a wait later.
  const double rigidity;
  /// Added to every hop, to absorb such waits.
  const double slack;
  const bool prefersWhole;
  double period = 0;
  /// For each rank, by phase.
  std::vector<std::vector<Booking>> bookings;
  std::vector<std::pair<int, double>> inputEnds;
};

} // namespace

std::optional<Draft> periodicDraft(const SearchSpace &space, Random &random) {
  Timetable timetable(space, random);
  double period = space.shortestPeriod() * random.between(1, 1.02);
  // The steps grow, so that few tries reach a period that is several times as long.
  const int tries = std::clamp(space.shape.microbatches, 16, 64);
  for (int tried = 1; tried <= tries && period > 0; ++tried) {
    if (timetable.layOut(period))
      return timetable.draft();
    period *= 1 + 2.0 * tried / (tries * tries);
  }
  return std::nullopt;
}

} // namespace schedc::search
