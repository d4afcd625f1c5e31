// The core's rules for one problem, tabulated for the search's inner loops.
//
// Nothing here knows a verb by name. Order comes from Needs.h, times from Costs, memory from
// proof/Memory.h, and lanes from the table of verbs.
#pragma once

#include "compiler/timing/Lanes.h"
#include "tuner/Problem.h"
#include "tuner/search/Draft.h"

#include <span>

namespace schedc::search {

/// Memory in small whole units, so that no sum drifts however often it is redone.
using Units = int64_t;

/// One stage's work on one microbatch: the actions of one recipe. They are numbered from 0.
using Task = int;

/// Where an action's inputs arrive. A task has one for each `Flow`: for its forward, for its
/// backward, and for the actions that need nothing but the one before them in the recipe.
using Port = int;

inline constexpr int portsOfATask = 3;
constexpr Port portOf(Task task, Flow flow) { return portsOfATask * task + static_cast<int>(flow); }
inline Port portOf(Action action, const Shape &shape) {
  return portOf(action.stage * shape.microbatches + action.microbatch, action.verb().flow);
}
constexpr Task taskOf(Port port) { return port / portsOfATask; }

/// An action, and what it does to its rank.
struct Node {
  Action action;
  Port port;
  Lane lane;
  /// 1 if the host takes a copy of the activation, and -1 if it gives that up.
  int8_t hostCopies;
  /// On its lane.
  double time;
  /// The change of the device's memory. The peak is always a level between two actions.
  Units memory;

  Task task() const { return taskOf(port); }
};

/// What a forward or a backward hands to another task.
struct Output {
  Port port;
  /// The rank that it travels to, or `none` if it stays.
  int destination;
  /// How long it occupies both ranks' links.
  double transfer;
};

/// What has reached a port so far, in one simulation.
struct Arrival {
  double time = 0;
  int missing = 0;
};

/// Who hands what to whom, in one direction of time.
struct Wiring {
  /// In the order in which they are sent.
  std::span<const Output> outputsOf(Port port) const {
    return {outputs.data() + firstOutputs[port], outputs.data() + firstOutputs[port + 1]};
  }

  /// By port, before anything has run.
  std::vector<Arrival> atStart;
  std::vector<int> firstOutputs;
  std::vector<Output> outputs;
};

class ActionGraph : public Wiring {
public:
  explicit ActionGraph(const TuningProblem &problem);

  int tasks() const { return shape.stages() * shape.microbatches; }
  Task taskOf(Action action) const { return action.stage * shape.microbatches + action.microbatch; }
  Port portOf(Action action) const { return search::portOf(action, shape); }

  double timeOf(Action action) const {
    return pricesOf(action).times[static_cast<size_t>(action.pass)];
  }
  Units sizeOf(Value value, Action action) const {
    return pricesOf(action).sizes[static_cast<size_t>(value)];
  }
  Units hostSizeOf(Action action) const { return pricesOf(action).hostSize; }

  /// As in a recipe with no middle, unless `isRecomputed`.
  Node nodeOf(Action action, bool isRecomputed = false) const {
    const Units memory =
        sizeOf(valueMadeBy(action, isRecomputed), action) - sizeOf(action.verb().reads, action);
    return {action, portOf(action), action.verb().lane, 0, timeOf(action), memory};
  }
  /// Each action as in the recipe that it has in `draft`.
  std::vector<std::vector<Node>> nodesOf(const Draft &draft) const;

  /// Sends an output that was made at `madeAt`, and returns when it arrives.
  double send(const Output &output, double madeAt, Lanes &sender, Lanes &receiver) const {
    return (hasQueues ? sender.sendTo(receiver, madeAt, output.transfer).end : madeAt) + latency;
  }

  const TuningProblem &problem;
  const Shape &shape;
  const bool areAlike;
  /// Transfers take time, and so wait for each other.
  const bool hasQueues;
  const double latency;
  /// With time running backwards, so that inputs are outputs.
  const Wiring mirrored;

private:
  struct Prices {
    std::array<double, verbs.size()> times;
    std::array<Units, static_cast<size_t>(Value::Checkpoint) + 1> sizes;
    Units hostSize;
  };

  const Prices &pricesOf(Action action) const {
    return prices[areAlike ? action.stage : taskOf(action)];
  }
  void addPrices(Action forward);

  std::vector<Prices> prices;
};

/// `memory` in the units of which `limit` has a fixed number. Zero if there is no limit.
Units unitsOf(double memory, double limit);
/// The same for room, with a little more to make up for rounding.
Units roomOf(double memory, double limit);

} // namespace schedc::search
