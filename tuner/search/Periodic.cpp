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
  Timetable(const Model &model, Random &random)
      : model(model), rigidity(std::min(1.0, random.between(0, 1.5))),
        slack(random.chance(0.5) ? 0 : random.fraction() * model.typicalTime),
        prefersWhole(random.chance(0.5)), slots(model.shape.ranks) {}

  /// Returns whether the result fits the room.
  bool layOut(double newPeriod) {
    period = newPeriod;
    for (std::vector<Slot> &each : slots)
      each.clear();
    double now = 0;
    const auto add = [&](int stage, Pass pass) {
      const Effect &effect = model.effectOf(stage, pass);
      const double end = book(kindOf(stage, pass), now) + effect.time;
      now = end + effect.delay + slack;
      return end;
    };
    const int stages = model.shape.stages();
    for (int stage = 0; stage < stages; ++stage)
      add(stage, Pass::Forward);
    inputEnds.clear();
    for (int stage = stages - 1; stage >= 0; --stage) {
      if (!model.maySplit() || (prefersWhole && model.favoursWhole(stage)))
        add(stage, Pass::Backward);
      else
        inputEnds.emplace_back(stage, add(stage, Pass::Input));
    }
    // Nothing waits for a W, so they take what gaps are left.
    for (const auto &[stage, end] : inputEnds)
      book(kindOf(stage, Pass::Weight), end);
    return llvm::all_of(llvm::seq(0, model.shape.ranks), [&](int rank) { return fits(rank); });
  }

  Draft draft() const {
    const int microbatches = model.shape.microbatches;
    Draft draft;
    for (const std::vector<Slot> &each : slots) {
      std::vector<Kind> &row = draft.emplace_back();
      const auto [first, last] = std::ranges::minmax(each, {}, &Slot::lap);
      for (int lap = first.lap; lap < last.lap + microbatches; ++lap)
        for (const Slot &slot : each)
          if (lap >= slot.lap && lap < slot.lap + microbatches)
            row.push_back(slot.kind);
    }
    return draft;
  }

private:
  /// The first microbatch's action starts `lap` periods and `phase` into the step.
  struct Slot {
    double phase;
    int lap;
    Kind kind;
  };

  double widthOf(Kind kind) const { return rigidity * model.effects[kind].time; }

  /// Takes the first gap from `earliest` on, or the widest if none is wide enough.
  double book(Kind kind, double earliest) {
    std::vector<Slot> &taken = slots[model.shape.rankOfStage[stageIn(kind)]];
    double start = earliest;
    double widest = -Costs::unlimited;
    const double origin = std::floor(earliest / period) * period;
    double from = earliest;
    // From the lap before, whose last slot may reach into this one, to the lap after.
    for (size_t at = 0; at < 3 * taken.size() && widest < widthOf(kind); ++at) {
      const Slot &slot = taken[at % taken.size()];
      const int lap = static_cast<int>(at / taken.size()) - 1;
      const double busyFrom = origin + slot.phase + lap * period;
      if (busyFrom >= earliest && busyFrom - from > widest) {
        widest = busyFrom - from;
        start = from;
      }
      from = std::max(from, busyFrom + widthOf(slot.kind));
    }
    // The remainder is exact, so the order of the slots is that of their times, and has no cycle.
    const double phase = std::fmod(start, period);
    const Slot slot{phase, static_cast<int>(std::lround((start - phase) / period)), kind};
    taken.insert(std::ranges::upper_bound(taken, phase, {}, &Slot::phase), slot);
    return start;
  }

  /// The steady state is the fullest.
  bool fits(int rank) const {
    WideUnits free = model.room[rank];
    for (const Slot &slot : slots[rank])
      free += WideUnits{slot.lap} * model.effects[slot.kind].memory;
    return llvm::all_of(slots[rank], [&](const Slot &slot) {
      return (free -= model.effects[slot.kind].memory) >= 0;
    });
  }

  const Model &model;
  /// The share of an action's time in which no other may be booked. Only the order is kept, so
  /// an overlap here is merely a wait later.
  const double rigidity;
  /// Added to every hop, to absorb such waits.
  const double slack;
  const bool prefersWhole;
  double period = 0;
  /// For each rank, by phase.
  std::vector<std::vector<Slot>> slots;
  std::vector<std::pair<int, double>> inputEnds;
};

} // namespace

std::optional<Draft> periodicDraft(const Model &model, Random &random) {
  Timetable timetable(model, random);
  double period = model.shortestPeriod() * random.between(1, 1.02);
  // The steps grow, so that few tries reach a period that is several times as long.
  const int tries = std::clamp(model.shape.microbatches, 16, 64);
  for (int tried = 1; tried <= tries && period > 0; ++tried) {
    if (timetable.layOut(period))
      return timetable.draft();
    period *= 1 + 2.0 * tried / (tries * tries);
  }
  return std::nullopt;
}

} // namespace schedc::search
