#include "tuner/search/ActionGraph.h"

#include "compiler/Needs.h"

#include <numeric>

namespace schedc::search {
namespace {

/// As fine as a double, and 2,000 times the limit still fits in `Units`.
constexpr double unitsInLimit = 0x1p52;
/// Half of what `fitsWithin` forgives, and far more than rounding to units can lose.
constexpr auto tolerance = static_cast<Units>(unitsInLimit * 5e-13);

} // namespace

Units unitsOf(double memory, double limit) {
  if (memory <= 0 || limit == Costs::unlimited)
    return 0;
  return static_cast<Units>(std::min(memory / limit, 2.0) * unitsInLimit);
}

Units roomOf(double memory, double limit) { return unitsOf(memory, limit) + tolerance; }

ActionGraph::ActionGraph(const TuningProblem &problem)
    : problem(problem), shape(problem.shape), areAlike(problem.costs.areMicrobatchesAlike()),
      hasQueues(problem.costs.transfersTakeTime()), latency(problem.costs.latency),
      atStart(portsOfATask * tasks()) {
  for (int stage = 0; stage < shape.stages(); ++stage)
    for (int microbatch = 0; microbatch < (areAlike ? 1 : shape.microbatches); ++microbatch)
      addPrices({stage, Pass::Forward, microbatch});
  addOutputs();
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

/// The needs within a task are left out, since the order of its row meets them.
void ActionGraph::addOutputs() {
  const auto forEachHandOver = [&](auto visit) {
    for (int stage = 0; stage < shape.stages(); ++stage)
      for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch)
        for (const Pass pass : {Pass::Forward, Pass::Backward})
          forEachNeed(
              shape, {stage, pass, microbatch}, [](Action) { return false; },
              [&](Action need) {
                if (need.stage != stage || need.microbatch != microbatch)
                  visit(Message{need, {stage, pass, microbatch}});
              });
  };
  firstOutputs.resize(atStart.size() + 1);
  forEachHandOver([&](Message message) {
    ++firstOutputs[portOf(message.producer) + 1];
    ++atStart[portOf(message.consumer)].missing;
  });
  std::partial_sum(firstOutputs.begin(), firstOutputs.end(), firstOutputs.begin());
  outputs.resize(firstOutputs.back());
  std::vector<int> places = firstOutputs;
  forEachHandOver([&](Message message) {
    Output &output = outputs[places[portOf(message.producer)]++];
    output = {portOf(message.consumer), none, 0};
    if (shape.crossesRanks(message))
      output = {output.port, shape.rankOf(message.consumer), problem.transferTimeOf(message)};
  });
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
