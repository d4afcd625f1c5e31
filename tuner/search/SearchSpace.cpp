#include "tuner/search/SearchSpace.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {
namespace {

constexpr double unitsInLimit = 0x1p56;
/// Within what `fitsWithin` forgives, and far more than rounding to units can lose.
constexpr auto tolerance = static_cast<Units>(unitsInLimit * 5e-13);

Units unitsOf(double memory, double limit) {
  if (memory <= 0 || limit == Costs::unlimited)
    return 0;
  return static_cast<Units>(std::min(memory / limit, 2.0) * unitsInLimit);
}

Effect effectIn(const TuningProblem &problem, Action action) {
  const auto units = [&](double memory) { return unitsOf(memory, problem.memoryLimit); };
  const auto freedBy = [&](Pass pass) {
    return units(memoryChangeOf(action.as(pass), problem.costs).freed);
  };
  // An I frees what a B would, less what its W will. Rounded so, a microbatch leaves no remainder.
  const bool isInput = action.pass == Pass::Input;
  const Units freed =
      isInput ? freedBy(Pass::Backward) - freedBy(Pass::Weight) : freedBy(action.pass);
  const std::optional<Message> sent = chain::sentBy(problem.shape, action);
  return {.time = problem.costs.timeOf(action),
          .transfer = problem.transferTimeOf(action),
          .delay = problem.delayAfter(action),
          .memory = units(memoryChangeOf(action, problem.costs).taken) - freed,
          .destination = sent ? problem.shape.rankOf(sent->consumer) : none,
          .pending = isInput - (action.pass == Pass::Weight)};
}

Effect mirrorOf(Effect effect, const TuningProblem &problem, Action action) {
  effect.memory = -effect.memory;
  effect.pending = -effect.pending;
  const std::optional<Message> received = chain::receivedBy(problem.shape, action);
  effect.destination = received ? problem.shape.rankOf(received->producer) : none;
  effect.transfer = received ? problem.transferTimeOf(received->producer) : 0;
  effect.delay = received ? problem.delayAfter(received->producer) : 0;
  return effect;
}

} // namespace

SearchSpace::SearchSpace(const TuningProblem &problem)
    : problem(problem), shape(problem.shape), stagesByRank(shape.stagesByRank()), room(shape.ranks),
      handicaps(shape.ranks) {
  for (Kind kind = 0; kind < shape.stages() * passCount; ++kind) {
    const Action action(stageIn(kind), passIn(kind), 0);
    effects.push_back(effectIn(problem, action));
    mirrored.push_back(mirrorOf(effects.back(), problem, action));
  }
  reserve(std::vector<double>(shape.ranks));

  for (const std::vector<int> &stages : stagesByRank) {
    double work = 0;
    double traffic = 0;
    for (const int stage : stages) {
      for (const Kind kind : {kindOf(stage, Pass::Forward), kindOf(stage, Pass::Input)})
        traffic += effects[kind].transfer + mirrored[kind].transfer;
      const StageCosts &costs = problem.costs.stages[stage];
      const double halves = costs.backwardInput + costs.backwardWeight;
      work += costs.forward + (maySplit() ? std::min(costs.backward, halves) : costs.backward);
    }
    busiest = std::max({busiest, work, traffic});
    typicalTime += work / (chain::roleCount * shape.stages());
  }

  const Pass backward = maySplit() ? Pass::Input : Pass::Backward;
  for (int hop = 0; hop < 2 * shape.stages(); ++hop) {
    const Effect &effect = hop < shape.stages() ? effectOf(hop, Pass::Forward)
                                                : effectOf(hopOf(hop, backward), backward);
    trip.push_back(trip.back() + effect.time + effect.delay);
  }

  if (problem.objective == Objective::Span) {
    const std::vector<double> starts = problem.firstStarts();
    headStart = std::ranges::max(starts);
    for (auto &&[handicap, start] : llvm::zip(handicaps, starts))
      handicap = headStart - start;
  }
}

bool SearchSpace::favoursWhole(int stage) const {
  const Effect &input = effectOf(stage, Pass::Input);
  return input.memory > 0 || !meets(input.time + effectOf(stage, Pass::Weight).time,
                                    effectOf(stage, Pass::Backward).time);
}

double SearchSpace::depth() const {
  double depth = shape.microbatches;
  for (const auto &[stages, most] : llvm::zip(stagesByRank, room)) {
    double area = 0;
    for (const int stage : stages)
      area += stayIn(stage) * static_cast<double>(effectOf(stage, Pass::Forward).memory);
    if (area > 0)
      depth = std::min(depth, static_cast<double>(most) * trip.back() / area);
  }
  return depth;
}

double SearchSpace::shortestPeriod() const { return std::max(busiest, trip.back() / depth()); }

void SearchSpace::reserve(llvm::ArrayRef<double> buffers) {
  const std::vector<double> free = problem.roomByRank();
  for (int rank = 0; rank < shape.ranks; ++rank) {
    Units least = 0;
    for (const int stage : stagesByRank[rank])
      least += effectOf(stage, Pass::Forward).memory;
    room[rank] =
        std::max(least, unitsOf(free[rank] - buffers[rank], problem.memoryLimit) + tolerance);
  }
}

} // namespace schedc::search
