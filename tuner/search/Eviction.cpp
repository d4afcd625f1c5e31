#include "tuner/search/Eviction.h"

#include "tuner/search/CopyLane.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <map>
#include <set>

namespace schedc::search {
namespace {

// The shares of the policies that have each of these traits.
constexpr double thriftyShare = 0.25;
constexpr double alignedShare = 0.5;
constexpr double forgivingShare = 0.7;
/// The most copy times by which a round trip may be worse than another, and still be chosen since
/// its activation is needed later.
constexpr double mostForesight = 3;

/// A place between the actions of a row: just before the one at `index`. Several actions that are
/// added there go by `time`.
struct Place {
  int index;
  double time = Costs::unlimited;

  auto operator<=>(const Place &) const = default;
};

class RowEvictor {
public:
  RowEvictor(const SearchSpace &space, int rank, llvm::ArrayRef<Action> row,
             llvm::ArrayRef<Interval> times, const Policy &policy)
      : space(space), graph(space.graph), row(row), times(times), policy(policy),
        free(space.room[rank]), nextInRecipe(row.size(), none), isMoved(row.size()) {
    llvm::DenseMap<Task, int> latest;
    for (int index = 0; index < std::ssize(row); ++index) {
      const auto [found, isFirst] = latest.try_emplace(graph.taskOf(row[index]), index);
      if (!isFirst)
        nextInRecipe[std::exchange(found->second, index)] = index;
    }
    if (space.problem.hostMemoryLimit != Costs::unlimited)
      freeOnHost.assign(row.size() + 1, space.hostRoom);
  }

  std::optional<std::vector<Action>> run() {
    for (int index = 0; index < std::ssize(row); ++index) {
      while (!returns.empty() && returns.begin()->first.index == index) {
        const auto [place, action] = *returns.begin();
        returns.erase(returns.begin());
        if (!bringBack(place, action.first, action.second))
          return std::nullopt;
      }
      if (!isMoved[index] && !take(index))
        return std::nullopt;
    }
    return merged();
  }

private:
  struct Addition {
    Place place;
    Action action;
    bool isCancelled = false;
  };

  /// How an activation could go to the host and back. It is known by the index of its backward.
  struct RoundTrip {
    int backward;
    double offloadStart;
    double loadStart;
    /// For how long the row would wait for the two copies.
    double delay;
  };

  double now() const { return std::min(here.time, times[here.index].start); }

  /// Runs the action at `index`.
  bool take(int index) {
    here = {index};
    const Node node = graph.nodeOf(row[index]);
    resident.erase(index);
    loaded.erase(index);
    pendingWeights.erase(index);
    if (node.action.pass == Pass::Forward)
      resident.emplace(nextInRecipe[index], index);
    free -= node.memory;
    if (!makeRoom())
      return false;
    if (node.action.pass == Pass::Input)
      pendingWeights.insert(nextInRecipe[index]);
    return true;
  }

  /// Runs an L or an R.
  bool bringBack(Place place, Pass pass, int backward) {
    here = place;
    const Node node = graph.nodeOf(row[backward].as(pass));
    free -= node.memory;
    if (makeRoom(backward)) {
      if (pass == Pass::Load)
        loaded.emplace(backward, additions.size());
      additions.push_back({place, node.action});
      return true;
    }
    free += node.memory;
    if (place.index == backward)
      return false;
    returns.insert({{place.index + 1, place.time}, {pass, backward}});
    return true;
  }

  /// `neededAt` is the index of the action for which it is.
  bool makeRoom(int neededAt = none) {
    while (free < 0) {
      const bool isThrifty = policy[Trait::Thrift] < thriftyShare;
      if (!isThrifty && runAWeight())
        continue;
      const std::optional<RoundTrip> trip = bestRoundTrip();
      if (trip && trip->delay == 0) {
        offload(*trip);
      } else if (!runAWeight()) {
        const int toRecompute = bestToRecompute();
        if (trip && (toRecompute == none || trip->delay <= bearableDelay(toRecompute)))
          offload(*trip);
        else if (toRecompute != none)
          recompute(toRecompute);
        else if (!postponeALoad(std::max(neededAt, here.index)))
          return false;
      }
    }
    return true;
  }

  double bearableDelay(int backward) const {
    const double tolerance = policy[Trait::Tolerance];
    const double recompute = graph.timeOf(row[backward].as(Pass::Recompute));
    return tolerance < 1 ? recompute * tolerance / (1 - tolerance) : Costs::unlimited;
  }

  bool runAWeight() {
    if (pendingWeights.empty())
      return false;
    const int index = pendingWeights.extract(pendingWeights.begin()).value();
    isMoved[index] = true;
    additions.push_back({here, row[index]});
    free -= graph.nodeOf(row[index]).memory;
    return true;
  }

  /// The first that holds nothing up, or else the one that does so least.
  std::optional<RoundTrip> bestRoundTrip() const {
    constexpr int mostTried = 12;
    std::optional<RoundTrip> best;
    int tried = 0;
    for (const auto &[backward, forward] : llvm::reverse(resident)) {
      if (!space.problem.mayOffload || tried == mostTried || (best && best->delay == 0))
        break;
      if (forward == here.index || backward == here.index || !fitsOnHost(forward, backward) ||
          graph.sizeOf(Value::Activation, row[forward]) == 0)
        continue;
      ++tried;
      const RoundTrip trip = roundTripOf(forward, backward);
      const double foresight = mostForesight * copyTimeOf(forward) * amountOf(Trait::Foresight);
      if (!best || trip.delay < best->delay - foresight)
        best = trip;
    }
    return best;
  }

  /// Up to 1, and 0 for half of the policies.
  double amountOf(Trait trait) const { return std::max(0.0, policy.between(trait, -1, 1)); }
  double copyTimeOf(int index) const { return graph.timeOf(row[index].as(Pass::Offload)); }
  double bookedTimeOf(int index) const {
    return copyTimeOf(index) * std::min(1.0, policy.between(Trait::CopyRigidity, 0.5, 1.25));
  }

  RoundTrip roundTripOf(int forward, int backward) const {
    const double copy = copyTimeOf(forward);
    const double booked = bookedTimeOf(forward);
    const auto marginFor = [&](Trait trait) { return copy - booked + copy * amountOf(trait); };
    double from = times[forward].end;
    double until = times[backward].start - marginFor(Trait::Lead);
    if (booked > 0 && policy[Trait::Alignment] < alignedShare) {
      constexpr double rounding = 1e-9;
      const double origin = times.front().end;
      from = origin + booked * std::ceil((from - origin) / booked - rounding);
      until = origin + booked * std::floor((until - origin) / booked + rounding);
    }
    const double out = lane.firstGapFrom(from, booked);
    const double back = lane.lastGapUntil(until, booked);
    return {backward, out, back,
            std::max(0.0, out + booked + marginFor(Trait::Lag) - now()) +
                std::max(0.0, times[here.index].end - back)};
  }

  bool fitsOnHost(int forward, int backward) const {
    return freeOnHost.empty() ||
           *std::min_element(&freeOnHost[forward + 1], &freeOnHost[backward + 1]) >=
               graph.hostSizeOf(row[forward]);
  }

  /// A copy can start only as an action ends, or behind another copy.
  Place placeAt(double time) const {
    const auto running = llvm::partition_point(
        times, [&](const Interval &action) { return meets(action.end, time); });
    return {static_cast<int>(running - times.begin()), time};
  }

  void offload(const RoundTrip &trip) {
    const int forward = resident.extract(trip.backward).mapped();
    const Action action = row[forward];
    const double booked = bookedTimeOf(forward);
    const bool forgives = policy[Trait::Forgiveness] < forgivingShare;
    lane.book(forgives ? std::min(trip.offloadStart, now() - booked) : trip.offloadStart, booked);
    lane.book(trip.loadStart, booked);
    if (!freeOnHost.empty())
      for (int index = forward + 1; index <= trip.backward; ++index)
        freeOnHost[index] -= graph.hostSizeOf(action);
    additions.push_back({std::min(placeAt(trip.offloadStart), here), action.as(Pass::Offload)});
    additions.push_back({here, action.as(Pass::Drop)});
    free += graph.sizeOf(Value::Activation, action);
    Place back = placeAt(trip.loadStart);
    back.index = std::clamp(back.index, here.index + 1, trip.backward);
    returns.insert({back, {Pass::Load, trip.backward}});
  }

  Units savedByRecomputing(int index) const {
    return graph.nodeOf(row[index].as(Pass::Recompute)).memory;
  }

  int bestToRecompute() const {
    if (space.problem.mayRecompute)
      for (const auto &[backward, forward] : llvm::reverse(resident))
        if (savedByRecomputing(forward) > 0)
          return backward;
    return none;
  }

  void recompute(int backward) {
    resident.erase(backward);
    free += savedByRecomputing(backward);
    returns.insert({{backward}, {Pass::Recompute, backward}});
  }

  /// The last resort: an L that has come too soon for the room, and is not needed by `index`.
  bool postponeALoad(int index) {
    if (loaded.empty() || loaded.rbegin()->first <= index)
      return false;
    const auto [backward, addition] = *loaded.rbegin();
    loaded.erase(backward);
    additions[addition].isCancelled = true;
    free += graph.sizeOf(Value::Activation, row[backward]);
    returns.insert({{index + 1, additions[addition].place.time}, {Pass::Load, backward}});
    return true;
  }

  std::vector<Action> merged() {
    std::ranges::stable_sort(additions, {}, &Addition::place);
    std::vector<Action> result;
    result.reserve(row.size() + additions.size());
    auto addition = additions.begin();
    for (int index = 0; index < std::ssize(row); ++index) {
      for (; addition != additions.end() && addition->place.index == index; ++addition)
        if (!addition->isCancelled)
          result.push_back(addition->action);
      if (!isMoved[index])
        result.push_back(row[index]);
    }
    return result;
  }

  const SearchSpace &space;
  const ActionGraph &graph;
  const llvm::ArrayRef<Action> row;
  const llvm::ArrayRef<Interval> times;
  const Policy &policy;
  Place here = {0};
  Units free;
  /// Before each action. Empty if the host has no limit.
  std::vector<Units> freeOnHost;
  std::vector<int> nextInRecipe;
  /// It is a W that has run early.
  std::vector<bool> isMoved;
  /// By the index of the backward: that of the F, for activations that have not been evicted; and
  /// the addition that is the L, for those that are back.
  std::map<int, int> resident;
  std::map<int, size_t> loaded;
  std::set<int> pendingWeights;
  /// The L and R passes to come, each with the index of its backward.
  std::multimap<Place, std::pair<Pass, int>> returns;
  CopyLane lane;
  std::vector<Addition> additions;
};

} // namespace

std::vector<Trait> evictionTraitsFor(const TuningProblem &problem) {
  if (!problem.mayEvict() || !problem.mayOffload)
    return {};
  std::vector traits = {Trait::CopyRigidity, Trait::Alignment, Trait::Forgiveness, Trait::Foresight,
                        Trait::Lag,          Trait::Lead,      Trait::Thrift};
  if (problem.mayRecompute)
    traits.push_back(Trait::Tolerance);
  return traits;
}

std::optional<Draft> withEvictions(const SearchSpace &space, const Draft &draft,
                                   llvm::ArrayRef<std::vector<Interval>> times,
                                   const Policy &policy) {
  Draft result;
  for (int rank = 0; rank < space.shape.ranks; ++rank) {
    std::optional<std::vector<Action>> row =
        RowEvictor(space, rank, draft[rank], times[rank], policy).run();
    if (!row)
      return std::nullopt;
    result.push_back(std::move(*row));
  }
  return result;
}

} // namespace schedc::search
