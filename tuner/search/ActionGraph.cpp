#include "tuner/search/ActionGraph.h"

#include "compiler/Needs.h"

#include <numeric>

namespace schedc::search {
namespace {

/// As fine as a double, and 2,000 times the limit still fits in `Units`.
constexpr double unitsInLimit = 0x1p52;
/// Half of what `fitsWithin` forgives, and far more than rounding to units can lose.
constexpr auto tolerance = static_cast<Units>(unitsInLimit * 5e-13);

/// The needs within a task are left out, since the order of its row meets them.
template <typename Visit> void forEachHandOver(const Shape &shape, Visit visit) {
  const auto hasNoMiddle = [](Action) { return false; };
  for (int stage = 0; stage < shape.stages(); ++stage) {
    for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
      for (const Pass pass : {Pass::Forward, Pass::Backward}) {
        const Action action(stage, pass, microbatch);
        forEachNeed(shape, action, hasNoMiddle, [&](Action need) {
          if (need.as(pass) != action)
            visit(Message{need, action});
        });
      }
    }
  }
}

Wiring wiringOf(const TuningProblem &problem, Action Message::*from, Action Message::*to) {
  const Shape &shape = problem.shape;
  const int ports = portsOfATask * shape.stages() * shape.microbatches;
  Wiring wiring{std::vector<Arrival>(ports), std::vector<int>(ports + 1), {}};
  std::vector<int> &firsts = wiring.firstOutputs;
  forEachHandOver(shape, [&](Message message) {
    ++firsts[portOf(message.*from, shape) + 1];
    ++wiring.atStart[portOf(message.*to, shape)].missing;
  });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  wiring.outputs.resize(firsts.back());
  std::vector<int> places = firsts;
  forEachHandOver(shape, [&](Message message) {
    wiring.outputs[places[portOf(message.*from, shape)]++] = {
        portOf(message.*to, shape), shape.crossesRanks(message) ? shape.rankOf(message.*to) : none,
        problem.transferTimeOf(message)};
  });
  return wiring;
}

} // namespace

Units unitsOf(double memory, double limit) {
  if (memory <= 0 || limit == Costs::unlimited)
    return 0;
  return static_cast<Units>(std::min(memory / limit, 2.0) * unitsInLimit);
}

Units roomOf(double memory, double limit) { return unitsOf(memory, limit) + tolerance; }

ActionGraph::ActionGraph(const TuningProblem &problem)
    : Wiring(wiringOf(problem, &Message::producer, &Message::consumer)), problem(problem),
      shape(problem.shape), areAlike(problem.costs.areMicrobatchesAlike()),
      hasQueues(problem.costs.transfersTakeTime()), latency(problem.costs.latency),
      mirrored(wiringOf(problem, &Message::consumer, &Message::producer)) {
  for (int stage = 0; stage < shape.stages(); ++stage)
    for (int microbatch = 0; microbatch < (areAlike ? 1 : shape.microbatches); ++microbatch)
      addPrices({stage, Pass::Forward, microbatch});
}

void ActionGraph::addPrices(Action forward) {
  const Costs &costs = problem.costs;
  Prices &added = prices.emplace_back();
  for (size_t pass = 0; pass < added.times.size(); ++pass)
    added.times[pass] = costs.timeOf(forward.as(static_cast<Pass>(pass)));
  for (size_t value = 0; value < added.sizes.size(); ++value)
    added.sizes[value] =
        unitsOf(costs.sizeOf(static_cast<Value>(value), forward), problem.memoryLimit);
  added.hostSize = unitsOf(costs.sizeOf(Value::Activation, forward), problem.hostMemoryLimit);
}

std::vector<std::vector<Node>> ActionGraph::nodesOf(const Draft &draft) const {
  std::vector<std::vector<Node>> rows;
  std::vector<bool> isRecomputed(tasks());
  std::vector<bool> hasHostCopy(tasks());
  for (const std::vector<Action> &actions : draft) {
    for (const Action action : actions)
      if (action.pass == Pass::Recompute)
        isRecomputed[taskOf(action)] = true;
    std::vector<Node> &row = rows.emplace_back();
    row.reserve(actions.size());
    for (const Action action : actions) {
      const Task task = taskOf(action);
      Node &node = row.emplace_back(nodeOf(action, isRecomputed[task]));
      if (action.verb().keepsHostCopy != hasHostCopy[task]) {
        node.hostCopies = hasHostCopy[task] ? -1 : 1;
        hasHostCopy[task].flip();
      }
    }
  }
  return rows;
}

} // namespace schedc::search
