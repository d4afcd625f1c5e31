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
  // A third of the timetables are fully rigid, and half have no slack.
  Timetable(const SearchSpace &space, const Policy &policy)
      : space(space), graph(space.graph), policy(policy),
        rigidity(std::min(1.0, policy.between(Trait::Rigidity, 0, 1.5))),
        slack(std::max(0.0, policy.between(Trait::Slack, -1, 1)) * space.typicalTime),
        bookings(space.shape.ranks) {}

  /// Returns whether the result fits the room.
  bool layOut(double newPeriod) {
    period = newPeriod;
    for (std::vector<Booking> &ofRank : bookings)
      ofRank.clear();
    const int stages = space.shape.stages();
    readyAt.assign(stages, {0, 0});
    for (int stage = 0; stage < stages; ++stage)
      readyAt[stage].backward = add({stage, Pass::Forward, 0}) + slack;
    inputEnds.clear();
    for (int stage = stages - 1; stage >= 0; --stage) {
      if (space.takesWhole(stage, policy))
        add({stage, Pass::Backward, 0});
      else
        inputEnds.emplace_back(stage, add({stage, Pass::Input, 0}));
    }
    // Nothing waits for a W, so they take what gaps are left.
    for (const auto &[stage, end] : inputEnds)
      book(graph.nodeOf({stage, Pass::Weight, 0}), end);
    return llvm::all_of(llvm::seq(0, space.shape.ranks), [&](int rank) { return fits(rank); });
  }

  Draft draft() const {
    const int microbatches = space.shape.microbatches;
    Draft draft;
    for (const std::vector<Booking> &ofRank : bookings) {
      std::vector<Action> &row = draft.emplace_back();
      const auto [first, last] = std::ranges::minmax(ofRank, {}, &Booking::lap);
      for (int lap = first.lap; lap < last.lap + microbatches; ++lap)
        for (const Booking &booking : ofRank)
          if (lap >= booking.lap && lap < booking.lap + microbatches)
            row.emplace_back(booking.node.action.stage, booking.node.action.pass,
                             lap - booking.lap);
    }
    return draft;
  }

private:
  /// The first microbatch's action starts `lap` periods and `phase` into the step.
  struct Booking {
    double phase;
    int lap;
    Node node;
  };

  struct Readiness {
    double forward;
    double backward;
  };

  double widthOf(const Node &node) const { return rigidity * node.time; }

  /// Books a forward or a backward, and returns its end.
  double add(Action action) {
    const auto pass = action.pass == Pass::Forward ? &Readiness::forward : &Readiness::backward;
    const Node node = graph.nodeOf(action);
    const double end = book(node, readyAt[action.stage].*pass) + node.time;
    for (const Output &output : graph.outputsOf(node.port)) {
      const double delay = output.destination == none ? 0 : output.transfer + graph.latency;
      const int consumer = taskOf(output.port) / space.shape.microbatches;
      const double lag =
          std::abs(space.headstartOf(action.stage, policy) - space.headstartOf(consumer, policy));
      double &ready = readyAt[consumer].*pass;
      ready = std::max(ready, end + delay + slack + lag * period);
    }
    return end;
  }

  /// Takes the first gap from `earliest` on, or the widest if none is wide enough.
  double book(const Node &node, double earliest) {
    std::vector<Booking> &taken = bookings[space.shape.rankOf(node.action)];
    double start = earliest;
    double widest = -Costs::unlimited;
    const double origin = std::floor(earliest / period) * period;
    double from = earliest;
    // From the lap before, whose last booking may reach into this one, to the lap after.
    for (size_t index = 0; index < 3 * taken.size() && widest < widthOf(node); ++index) {
      const Booking &booking = taken[index % taken.size()];
      const int lap = static_cast<int>(index / taken.size()) - 1;
      const double busyFrom = origin + booking.phase + lap * period;
      if (busyFrom >= earliest && busyFrom - from > widest) {
        widest = busyFrom - from;
        start = from;
      }
      from = std::max(from, busyFrom + widthOf(booking.node));
    }
    // The remainder is exact, so the order of the bookings is that of their times, and has no
    // cycle.
    const double phase = std::fmod(start, period);
    const Booking booking{phase, static_cast<int>(std::lround((start - phase) / period)), node};
    taken.insert(std::ranges::upper_bound(taken, phase, {}, &Booking::phase), booking);
    return start;
  }

  /// The steady state is the fullest.
  bool fits(int rank) const {
    WideUnits free = space.room[rank];
    for (const Booking &booking : bookings[rank])
      free += WideUnits{booking.lap} * booking.node.memory;
    return llvm::all_of(bookings[rank],
                        [&](const Booking &booking) { return (free -= booking.node.memory) >= 0; });
  }

  const SearchSpace &space;
  const ActionGraph &graph;
  const Policy &policy;
  /// Only the order is kept, so bookings that overlap merely mean a wait later.
  const double rigidity;
  const double slack;
  double period = 0;
  /// For each rank, by phase.
  std::vector<std::vector<Booking>> bookings;
  /// By stage.
  std::vector<Readiness> readyAt;
  std::vector<std::pair<int, double>> inputEnds;
};

} // namespace

std::optional<Draft> periodicDraft(const SearchSpace &space, const Policy &policy) {
  Timetable timetable(space, policy);
  double period = space.shortestPeriod() * policy.between(Trait::Period, 1, 1.02);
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
