#include "simulator/IdleTime.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <bitset>

namespace schedc {
namespace {

class CauseSet {
public:
  void add(Cause cause) { members.set(static_cast<size_t>(cause)); }
  bool has(Cause cause) const { return members.test(static_cast<size_t>(cause)); }

  /// What is left of `delays` without these causes.
  double leftOf(const Delays &delays) const {
    return (has(Cause::Transfers) ? 0 : delays.transfers) +
           (has(Cause::Collectives) ? 0 : delays.collectives) +
           (has(Cause::Host) ? 0 : delays.host) + (has(Cause::UnequalStages) ? 0 : delays.work);
  }

private:
  std::bitset<causes.size()> members;
};

struct ReplayedRank {
  Lanes lanes;
  /// In its actions.
  double busy = 0;
  double otherWork = 0;
};

struct Replayed {
  std::vector<ReplayedRank> ranks;
  double length = 0;

  double idle(int rank) const {
    return std::max(0.0, length - ranks[rank].busy - ranks[rank].otherWork);
  }
};

class Replayer {
public:
  explicit Replayer(const TimedStep &step) : step(step) {
    orderCells();
    averageOverStages();
  }

  Replayed without(const CauseSet &removed) const {
    Replayed result{std::vector<ReplayedRank>(step.shape.ranks)};
    ActionTable<double> endOf(step.shape, 0);
    for (const auto &[rank, cell] : order) {
      ReplayedRank &own = result.ranks[rank];
      const double ready = std::max(own.lanes.now(), inputsMadeAt(step.shape, *cell, endOf));
      const double busy = busyTimeOf(*cell, removed);
      own.lanes.run(Lane::Compute, ready + removed.leftOf(cell->before),
                    busy + removed.leftOf(cell->within));
      own.busy += busy;
      for (const Action action : cell->gives)
        endOf[action] = own.lanes.now();
      result.length = std::max(result.length, own.lanes.now());
    }
    result.length += removed.leftOf(step.outside);
    // Equal stages would have equal optimizers too, which run side by side after the last action.
    const bool areEqual = removed.has(Cause::UnequalStages);
    const double meanWork =
        std::reduce(step.otherWork.begin(), step.otherWork.end()) / step.shape.ranks;
    result.length += areEqual ? meanWork : 0;
    for (const auto &[own, work] : llvm::zip(result.ranks, step.otherWork))
      own.otherWork = areEqual ? meanWork : work;
    return result;
  }

private:
  /// Puts each cell after those that it needs.
  void orderCells() {
    const Shape &shape = step.shape;
    constexpr double notYet = Costs::unlimited;
    ActionTable<double> endOf(shape, notYet);
    std::vector<size_t> next(shape.ranks);
    auto awake = llvm::to_vector(llvm::seq(0, shape.ranks));
    while (!awake.empty()) {
      const int rank = awake.pop_back_val();
      for (const TimedCell &cell : llvm::drop_begin(step.rows[rank], next[rank])) {
        if (inputsMadeAt(shape, cell, endOf) == notYet)
          break;
        order.emplace_back(rank, &cell);
        ++next[rank];
        for (const Action action : cell.gives) {
          endOf[action] = 0;
          shape.forEachSent(
              action, [&](Message message) { awake.push_back(shape.rankOf(message.consumer)); });
        }
      }
    }
  }

  static std::pair<Pass, Pass> passesOf(const TimedCell &cell) {
    return std::minmax(cell.actions.front().pass, cell.actions.back().pass);
  }

  void averageOverStages() {
    std::map<std::pair<Pass, Pass>, int> counts;
    for (const auto &[rank, cell] : order) {
      onAverageStage[passesOf(*cell)] += step.usual.at(kindOf(*cell));
      ++counts[passesOf(*cell)];
    }
    for (auto &[passes, sum] : onAverageStage)
      sum /= counts[passes];
  }

  double busyTimeOf(const TimedCell &cell, const CauseSet &removed) const {
    const double usual = step.usual.at(kindOf(cell));
    const double base =
        removed.has(Cause::UnequalStages) ? onAverageStage.at(passesOf(cell)) : usual;
    const double excess = removed.has(Cause::Straggler) ? 0 : cell.busy() - usual;
    return std::max(0.0, base + excess);
  }

  const TimedStep &step;
  std::vector<std::pair<int, const TimedCell *>> order;
  std::map<std::pair<Pass, Pass>, double> onAverageStage;
};

/// The time that one microbatch spends in all the stages together.
double timeOfOneMicrobatch(const TimedStep &step, const Replayed &replayed) {
  double total = 0;
  for (const ReplayedRank &rank : replayed.ranks)
    total += rank.busy;
  return total / step.shape.microbatches;
}

/// The most that filling and draining explain, if the stages are equal: a forward and a backward on
/// each other rank. With too few microbatches to fill the pipeline, it is what one microbatch
/// spends in all the stages, less the rank's own work.
double mostToFillAndDrain(const Shape &shape, double oneMicrobatch, double ownWork) {
  return std::max((shape.ranks - 1) * oneMicrobatch / shape.stages(), oneMicrobatch - ownWork);
}

} // namespace

std::vector<TimeByCause> idleTimeOf(const TimedStep &step) {
  const int ranks = step.shape.ranks;
  const double length = step.length();
  const double rounding = 1e-9 * length;
  std::vector<TimeByCause> result(ranks);
  // The order has all the idle time at first, and hands over what other causes account for.
  const auto blame = [&](int rank, Cause cause, double time) {
    double &left = result[rank][Cause::Order];
    if (time > rounding) {
      result[rank][cause] = left - time > rounding ? time : left;
      left -= result[rank][cause];
    }
  };
  for (int rank = 0; rank < ranks; ++rank)
    if (const double idle = length - step.busy(rank); idle > rounding)
      result[rank][Cause::Order] = idle;

  const Replayer replayer(step);
  CauseSet removed;
  Replayed replayed;
  for (const Cause cause : {Cause::Host, Cause::Collectives, Cause::Transfers, Cause::Straggler,
                            Cause::UnequalStages}) {
    removed.add(cause);
    replayed = replayer.without(removed);
    for (int rank = 0; rank < ranks; ++rank)
      blame(rank, cause, result[rank][Cause::Order] - replayed.idle(rank));
  }
  const double oneMicrobatch = timeOfOneMicrobatch(step, replayed);
  for (int rank = 0; rank < ranks; ++rank)
    blame(rank, Cause::FillAndDrain,
          mostToFillAndDrain(step.shape, oneMicrobatch, replayed.ranks[rank].busy));
  return result;
}

double lengthWithout(const TimedStep &step, Cause cause) {
  CauseSet removed;
  removed.add(cause);
  return Replayer(step).without(removed).length;
}

} // namespace schedc
