#include "tuner/search/ListSchedule.h"

#include "tuner/search/Agenda.h"

#include <cmath>

namespace schedc::search {
namespace {

constexpr double never = Agenda::never;

class ListScheduler {
public:
  ListScheduler(const SearchSpace &space, const Policy &policy)
      : space(space), traits(policy.traits), microbatches(space.shape.microbatches),
        stages(space.shape.stages()), ranks(space.shape.ranks), agenda(space.shape.ranks),
        arrivals(size_t{2} * stages.size() * (microbatches + 1) + microbatches, never),
        draft(space.shape.ranks) {
    readPolicy();
    for (int rank = 0; rank < space.shape.ranks; ++rank) {
      ranks[rank].free = ranks[rank].unpromised = space.room[rank];
      for (const int stage : space.stagesByRank[rank])
        ranks[rank].unpromised -= activationOf(stage);
      draft[rank].reserve(chain::roleCount * space.stagesByRank[rank].size() * microbatches);
    }
  }

  Draft run() && {
    plan(space.shape.rankOfStage.front());
    while (!agenda.isEmpty())
      runNext(agenda.next());
    return std::move(draft);
  }

private:
  struct StageState {
    int forwards = 0;
    int backwards = 0;
    int pending = 0;
    int mostInFlight = 0;
    int wholeFrom = 0;
    int wholeUntil = 0;
    /// When the first microbatch's passes are due.
    double forwardDue = 0;
    double backwardDue = 0;
  };

  struct RankState {
    double now = 0;
    double linkFreeAt = 0;
    Units free = 0;
    /// What would be free with no W pending, and one activation set aside for each empty stage.
    /// While this is not negative the oldest microbatch can finish, so there is no deadlock.
    Units unpromised = 0;
    Kind next = none;
    double nextStart = 0;
  };

  Units activationOf(int stage) const { return space.effectOf(stage, Pass::Forward).memory; }
  double &arrivalAt(int hop, int microbatch) {
    return arrivals[static_cast<size_t>(hop) * (microbatches + 1) + microbatch];
  }

  void readPolicy() {
    const double trip = space.trip.back();
    const double period = space.shortestPeriod();
    const double depth = space.depth() * (0.6 + 0.8 * traits[Policy::Depth]);
    const double lastDepth = 1 + space.depth() * std::pow(traits[Policy::LastDepth], 3);
    const double bias = 2 * trip * std::pow(2 * traits[Policy::BackwardBias] - 1, 3);
    const double wholeness = std::clamp(1.5 * traits[Policy::Wholeness] - 0.2, 0.0, 1.0);
    seniority = period * std::pow(4, 2 * traits[Policy::Seniority] - 1);
    for (int index = 0; index < space.shape.stages(); ++index) {
      StageState &stage = stages[index];
      // A stage holds microbatches in proportion to how long each stays.
      const double share = trip > 0 ? space.stayIn(index) / trip : 1;
      stage.mostInFlight = static_cast<int>(lastDepth + depth * share);
      stage.forwardDue = space.trip[space.hopOf(index, Pass::Forward)];
      stage.backwardDue = space.trip[space.hopOf(index, Pass::Input)] - bias;
      if (space.favoursWhole(index)) {
        stage.wholeFrom = static_cast<int>((1 - wholeness) * microbatches / 2);
        stage.wholeUntil = stage.wholeFrom + static_cast<int>(wholeness * microbatches);
      }
    }
    const double pace = traits[Policy::Pace] < 0.5 ? 0 : 0.5 + 0.8 * traits[Policy::Pace];
    for (int microbatch = 0; microbatch < microbatches; ++microbatch)
      arrivalAt(0, microbatch) = microbatch * pace * period;
  }

  /// Decides what `rank` runs next and when, as things stand.
  void plan(int rank) {
    RankState &state = ranks[rank];
    std::pair best(never, never); // The start, then when it is due.
    const auto consider = [&](int stage, Pass pass, int microbatch, double due) {
      const std::pair key(std::max(state.now, arrivalAt(space.hopOf(stage, pass), microbatch)),
                          due + microbatch * seniority);
      if (key < best) {
        best = key;
        state.next = kindOf(stage, pass);
      }
    };
    int weightStage = none;
    for (const int index : space.stagesByRank[rank]) {
      const StageState &stage = stages[index];
      const int inFlight = stage.forwards - stage.backwards;
      if (inFlight == 0 ||
          (inFlight < stage.mostInFlight && activationOf(index) <= state.unpromised))
        consider(index, Pass::Forward, stage.forwards, stage.forwardDue);
      const bool isWhole =
          !space.maySplit() ||
          (stage.backwards >= stage.wholeFrom && stage.backwards < stage.wholeUntil) ||
          space.effectOf(index, Pass::Input).memory > state.free;
      consider(index, isWhole ? Pass::Backward : Pass::Input, stage.backwards, stage.backwardDue);
      if (stage.pending > 0 && (weightStage == none || stage.pending > stages[weightStage].pending))
        weightStage = index;
    }

    state.nextStart = best.first;
    if (weightStage != none) {
      const double weightTime = space.effectOf(weightStage, Pass::Weight).time;
      if (best.first > state.now + traits[Policy::Patience] * weightTime ||
          space.effects[state.next].memory > state.free) {
        state.next = kindOf(weightStage, Pass::Weight);
        state.nextStart = state.now;
        // Deciding late lets it see the arrivals that it would delay.
        return agenda.set(rank, state.now + traits[Policy::Patience] * weightTime);
      }
    }
    agenda.set(rank, state.nextStart);
  }

  void runNext(int rank) {
    RankState &state = ranks[rank];
    const Effect &effect = space.effects[state.next];
    const int index = stageIn(state.next);
    const Pass pass = passIn(state.next);
    StageState &stage = stages[index];
    draft[rank].push_back(state.next);
    state.now = state.nextStart + effect.time;
    state.free -= effect.memory;
    stage.pending += effect.pending;
    if (pass != Pass::Weight) {
      const auto promised = [&] { return std::max(1, stage.forwards - stage.backwards); };
      const int before = promised();
      const int microbatch = pass == Pass::Forward ? stage.forwards++ : stage.backwards++;
      state.unpromised -= (promised() - before) * activationOf(index);
      double leaves = state.now;
      if (effect.transfer > 0)
        leaves =
            queueTransfer(effect, leaves, state.linkFreeAt, ranks[effect.destination].linkFreeAt);
      arrivalAt(space.hopOf(index, pass) + 1, microbatch) = leaves + effect.delay;
      if (effect.destination != none)
        plan(effect.destination);
    }
    plan(rank);
  }

  const SearchSpace &space;
  const std::array<double, Policy::TraitCount> traits;
  const int microbatches;
  double seniority = 0;
  std::vector<StageState> stages;
  std::vector<RankState> ranks;
  Agenda agenda;
  /// For each hop of the chain, when each microbatch's input is there; then one that never is.
  std::vector<double> arrivals;
  Draft draft;
};

} // namespace

Policy Policy::drawn(Random &random) {
  Policy policy{};
  for (double &trait : policy.traits)
    trait = random.fraction();
  return policy;
}

Policy Policy::mutated(Random &random) const {
  Policy policy = *this;
  do {
    double &trait = policy.traits[random.below(TraitCount)];
    trait = random.chance(0.5) ? random.fraction()
                               : std::clamp(trait + random.between(-0.1, 0.1), 0.0, 1.0);
  } while (random.chance(0.5));
  return policy;
}

Draft listSchedule(const SearchSpace &space, const Policy &policy) {
  return ListScheduler(space, policy).run();
}

} // namespace schedc::search
