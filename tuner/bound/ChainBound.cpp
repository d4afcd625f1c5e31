#include "tuner/bound/ChainBound.h"

#include "tuner/bound/Relaxation.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::bound {
namespace {

constexpr std::array passes = {Pass::Forward, Pass::Input, Pass::Weight};

/// A stretch at the beginning or the end of the step, and the most that a rank can compute in it.
struct Margin {
  double length;
  double work;
};

/// Some `amount` of a resource that cannot be in use during the first, or the last, `time`.
struct Vacancy {
  double time;
  double amount;
};

/// The least that `capacity` lies unused at one end of the step, in amount times time.
double unusedArea(std::vector<Vacancy> vacancies, double capacity) {
  // A heap, since the first few fill it.
  std::ranges::make_heap(vacancies, std::greater(), &Vacancy::time);
  double area = 0;
  for (; capacity > 0 && !vacancies.empty(); vacancies.pop_back()) {
    std::ranges::pop_heap(vacancies, std::greater(), &Vacancy::time);
    if (const double filled = std::min(vacancies.back().amount, capacity); filled > 0) {
      area += filled * vacancies.back().time;
      capacity -= filled;
    }
  }
  return area;
}

bool holdsOneMicrobatch(const TuningProblem &problem) {
  std::vector<double> held(problem.shape.ranks);
  for (const auto &[rank, stage] : llvm::zip(problem.shape.rankOfStage, problem.costs.stages))
    held[rank] += stage.staticMemory + stage.activation;
  return meets(std::ranges::max(held), problem.memoryLimit);
}

/// The arguments that look at one rank.
class RankBound {
public:
  RankBound(const Relaxation &easy, int rank)
      : easy(easy), stages(easy.stagesByRank[rank]), microbatches(easy.problem.shape.microbatches),
        room(easy.room[rank]), turnover(easy.turnovers[rank]) {}

  double byWork() const {
    const double work =
        microbatches * sumOf(&StageCosts::forward) + microbatches * sumOf(&StageCosts::backward);
    const std::vector<Margin> closings = closingMargins();
    double bound = work;
    for (const Margin &before : openingMargins())
      for (const Margin &after : closings)
        if (!meets(work, before.work + after.work))
          bound = std::max(bound, before.length + work - before.work - after.work + after.length);
    return bound;
  }

  double byMemory() const {
    const auto count = [&](double StageCosts::*size) {
      return static_cast<double>(easy.countWithin(room, leastOf(size), actionsOfOnePass()));
    };
    const auto bytes = [](const StageCosts &stage) {
      return std::pair(stage.activation, stage.retained);
    };
    return std::max({byOccupancy(room, bytes),
                     byOccupancy(count(&StageCosts::activation),
                                 [](const StageCosts &) { return std::pair(1.0, 0.0); }),
                     byOccupancy(count(&StageCosts::retained),
                                 [](const StageCosts &) { return std::pair(1.0, 1.0); })});
  }

  /// Little's law again, without the first and the last fill of the memory. Those may come in a
  /// burst, but the fills next to them cannot: each of their forwards needs a backward to make
  /// room.
  double byRefilling() const {
    const int64_t slots = turnover.slots;
    const int64_t refills = actionsOfOnePass() - 3 * slots;
    if (refills < 0)
      return 0;
    double stays = 0;
    double longestStay = 0;
    for (const int stage : stages) {
      stays += stayOf(stage, Pass::Input);
      longestStay = std::max(longestStay, stayOf(stage, Pass::Input));
    }
    // The first fill has all of the first microbatch, and the last all of the last.
    double area = (microbatches - 2) * stays - 2 * (slots - std::ssize(stages)) * longestStay;

    const double firstInput = easy.heads[{stages.back(), Pass::Input, 0}];
    const double afterLastForward = easy.tails[{stages.back(), Pass::Forward, microbatches - 1}];
    for (int64_t slot = 1; slot <= slots; ++slot)
      area +=
          firstInput + turnover.untilForward(slot) + turnover.afterInput(slot) + afterLastForward;
    area += refills * turnover.handOver();
    return area / slots;
  }

  /// All transfers to and from the rank take turns on its communication stream.
  double byTransfers() const {
    double busy = 0;
    double before = Costs::unlimited;
    double after = Costs::unlimited;
    const auto add = [&](Message message) {
      const Pass pass = message.isGradient() ? Pass::Input : Pass::Forward;
      const Action producer = message.producer.as(pass);
      const Action consumer(message.consumer.stage, pass, microbatches - 1);
      const double time = easy.problem.transferTimeOf(message);
      if (time == 0)
        return;
      busy += microbatches * time;
      before = std::min(before, easy.heads[producer] + easy.timeOf(producer));
      after = std::min(after, easy.timeOf(consumer) + easy.tails[consumer]);
    };
    for (const int stage : stages) {
      for (const Action action : {Action(stage, Pass::Forward, 0), Action(stage, Pass::Input, 0)}) {
        easy.problem.shape.forEachSent(action, add);
        easy.problem.shape.forEachReceived(action, add);
      }
    }
    return busy > 0 ? before + busy + easy.problem.costs.latency + after : 0;
  }

private:
  const StageCosts &costsOf(int stage) const { return easy.problem.costs.stages[stage]; }
  int64_t actionsOfOnePass() const { return std::ssize(stages) * microbatches; }

  template <typename Fold> double fold(double StageCosts::*cost, double result, Fold add) const {
    for (const int stage : stages)
      result = add(result, costsOf(stage).*cost);
    return result;
  }
  double sumOf(double StageCosts::*cost) const { return fold(cost, 0, std::plus()); }
  double mostOf(double StageCosts::*cost) const { return fold(cost, 0, std::ranges::max); }
  double leastOf(double StageCosts::*cost) const {
    return fold(cost, Costs::unlimited, std::ranges::min);
  }

  /// The most of `cost` that the activations on the rank can stand for while one microbatch is in
  /// flight in all its stages. Each retained part beside them stands for `ofRetained`.
  double mostHeld(double StageCosts::*cost, double ofRetained) const {
    const double spare = room - sumOf(&StageCosts::activation);
    const int64_t others = actionsOfOnePass() - std::ssize(stages);
    const double activation = leastOf(&StageCosts::activation);
    double most = 0;
    for (int64_t whole = easy.countWithin(spare, activation, others); whole >= 0; --whole) {
      const int64_t retained = easy.countWithin(spare - whole * activation,
                                                leastOf(&StageCosts::retained), others - whole);
      most = std::max(most, whole * mostOf(cost) + retained * ofRetained);
    }
    return sumOf(cost) + most;
  }

  /// The least time from the start of a stage's F to the end of its I or its W.
  double stayOf(int stage, Pass until) const {
    const Action last(stage, until, 0);
    return easy.heads[last] + easy.timeOf(last) - easy.heads[last.as(Pass::Forward)];
  }

  /// `distances` says how near to that end of the step each action can lie.
  Margin marginOf(double length, const ActionTable<double> &distances) const {
    double work = 0;
    for (const int stage : stages)
      for (const Pass pass : passes)
        for (Action action(stage, pass, 0); action.microbatch < microbatches; ++action.microbatch)
          work += std::clamp(length - distances[action], 0.0, easy.timeOf(action));
    return {length, work};
  }

  /// A rank idles longest just before a new kind of action can start, or after one must end.
  std::vector<Margin> marginsAt(int microbatch, const ActionTable<double> &distances) const {
    std::vector<Margin> margins;
    const size_t stride = 1 + stages.size() / 5; // Keeps this linear in the number of chunks.
    for (size_t chunk = 0; chunk < stages.size(); chunk += stride)
      for (const Pass pass : passes)
        if (const double length = distances[{stages[chunk], pass, microbatch}];
            length != -Costs::unlimited)
          margins.push_back(marginOf(length, distances));
    return margins;
  }

  std::vector<Margin> openingMargins() const {
    std::vector<Margin> margins = marginsAt(0, easy.heads);
    // Until its first I, the rank runs only forwards, and frees nothing.
    margins.push_back(
        {easy.heads[{stages.back(), Pass::Input, 0}], mostHeld(&StageCosts::forward, 0)});
    return margins;
  }

  std::vector<Margin> closingMargins() const {
    const int last = microbatches - 1;
    const double weight = mostOf(&StageCosts::backwardWeight);
    std::vector<Margin> margins = marginsAt(last, easy.tails);
    // After its last F, and after its last I, the rank can only finish what it holds.
    margins.push_back({easy.tails[{stages.back(), Pass::Forward, last}],
                       mostHeld(&StageCosts::backward, weight)});
    const int64_t pending =
        easy.countWithin(room - costsOf(stages.front()).activation, leastOf(&StageCosts::retained),
                         actionsOfOnePass() - 1);
    margins.push_back({easy.tails[{stages.front(), Pass::Input, last}],
                       costsOf(stages.front()).backwardWeight + pending * weight});
    return margins;
  }

  /// Little's law. Each microbatch holds some of a resource in each stage for at least the trip
  /// from its F to its I, and some of that through its W. `sizesOf` gives the two amounts.
  template <typename Sizes> double byOccupancy(double capacity, Sizes sizesOf) const {
    double area = 0;
    double total = 0;
    std::vector<Vacancy> opening;
    std::vector<Vacancy> ending;
    for (const int stage : stages) {
      const auto [whole, retained] = sizesOf(costsOf(stage));
      const Action first(stage, Pass::Forward, 0);
      total += microbatches * whole;
      for (const auto &[pass, amount] :
           {std::pair(Pass::Input, whole - retained), {Pass::Weight, retained}}) {
        const double stay = stayOf(stage, pass);
        area += microbatches * amount * stay;
        // Only `stay` of a longer stay is counted: its end in the first half of the batch, and
        // its beginning in the second. That leaves the most unused at both ends of the step.
        for (Action taker = first; taker.microbatch < microbatches; ++taker.microbatch) {
          const Action freer = taker.as(pass);
          const bool isEarly = 2 * taker.microbatch < microbatches;
          opening.push_back(
              {isEarly ? easy.heads[freer] + easy.timeOf(freer) - stay : easy.heads[taker],
               amount});
          ending.push_back(
              {isEarly ? easy.tails[freer] : easy.tails[taker] + easy.timeOf(taker) - stay,
               amount});
        }
      }
    }
    if (capacity <= 0 || capacity >= total)
      return 0;
    area += unusedArea(std::move(opening), capacity) + unusedArea(std::move(ending), capacity);
    return area / capacity;
  }

  const Relaxation &easy;
  const llvm::ArrayRef<int> stages;
  const int microbatches;
  const double room;
  const Turnover &turnover;
};

} // namespace

double chainBoundOf(const TuningProblem &problem) {
  if (!holdsOneMicrobatch(problem))
    return Costs::unlimited;
  const Relaxation easy(problem);
  const Action first(0, Pass::Forward, 0);
  double bound = easy.timeOf(first) + easy.tails[first];
  for (int rank = 0; rank < problem.shape.ranks; ++rank) {
    const RankBound rankBound(easy, rank);
    bound = std::max({bound, rankBound.byWork(), rankBound.byMemory(), rankBound.byRefilling(),
                      rankBound.byTransfers()});
  }
  return bound;
}

} // namespace schedc::bound
