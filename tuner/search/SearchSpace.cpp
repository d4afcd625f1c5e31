#include "tuner/search/SearchSpace.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::search {

SearchSpace::SearchSpace(const ActionGraph &graph)
    : graph(graph), problem(graph.problem), shape(graph.shape), room(shape.ranks),
      hostRoom(roomOf(problem.hostMemoryLimit, problem.hostMemoryLimit)), stages(shape.stages()),
      areas(shape.ranks), activations(shape.ranks) {
  reserve(std::vector<double>(shape.ranks));
  sketchStages();
  measureLoads();
}

/// Sends each microbatch through an empty pipeline. The other pieces of its sequence are left out.
void SearchSpace::sketchStages() {
  const double share = 1.0 / shape.microbatches;
  std::vector<double> starts(graph.atStart.size());
  // Returns when the last of its outputs has arrived.
  const auto run = [&](Action action) {
    const double end = starts[graph.portOf(action)] + graph.timeOf(action);
    double last = end;
    for (const Output &output : graph.outputsOf(graph.portOf(action))) {
      if (taskOf(output.port) % shape.microbatches != action.microbatch)
        continue;
      const double delay = output.destination == none ? 0 : output.transfer + graph.latency;
      starts[output.port] = std::max(starts[output.port], end + delay);
      last = std::max(last, end + delay);
    }
    return last;
  };
  for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
    for (int stage = 0; stage < shape.stages(); ++stage) {
      const Action forward(stage, Pass::Forward, microbatch);
      starts[graph.portOf(forward.as(Pass::Backward))] = run(forward);
    }
    for (int stage = shape.stages() - 1; stage >= 0; --stage) {
      const Action backward(stage, maySplit() ? Pass::Input : Pass::Backward, microbatch);
      const double start = starts[graph.portOf(backward.as(Pass::Forward))];
      const double stay = run(backward) - start;
      stages[stage].forwardStart += share * start;
      stages[stage].backwardStart += share * starts[graph.portOf(backward)];
      stages[stage].stay += share * stay;
      const auto size = static_cast<double>(graph.sizeOf(Value::Activation, backward));
      activations[shape.rankOf(backward)] += share * size;
      areas[shape.rankOf(backward)] += share * size * stay;
    }
  }
  for (const std::vector<int> &ofRank : shape.stagesByRank())
    for (const auto &[chunk, stage] : llvm::enumerate(ofRank))
      stages[stage].place = static_cast<double>(chunk + 1) / static_cast<double>(ofRank.size());
  for (const auto &[sketch, costs] : llvm::zip(stages, problem.costs.stages)) {
    trip = std::max(trip, sketch.forwardStart + sketch.stay);
    sketch.favoursWhole = costs.retained > costs.activation ||
                          !meets(costs.backwardInput + costs.backwardWeight, costs.backward);
  }
}

void SearchSpace::measureLoads() {
  constexpr int actionsOfATask = 3;
  std::vector<double> work(shape.ranks);
  std::vector<double> traffic(shape.ranks);
  for (int stage = 0; stage < shape.stages(); ++stage) {
    for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
      const Action forward(stage, Pass::Forward, microbatch);
      const auto timeOf = [&](Pass pass) { return graph.timeOf(forward.as(pass)); };
      const double halves =
          maySplit() ? timeOf(Pass::Input) + timeOf(Pass::Weight) : Costs::unlimited;
      const double time = timeOf(Pass::Forward) + std::min(timeOf(Pass::Backward), halves);
      const int rank = shape.rankOf(forward);
      work[rank] += time;
      typicalTime += time / actionsOfATask / graph.tasks();
      for (const Output &output : graph.outputsOf(graph.portOf(forward)))
        if (output.destination != none) // Its gradient is as large.
          for (const int end : {rank, output.destination})
            traffic[end] += 2 * output.transfer;
    }
  }
  busiest = std::max(std::ranges::max(work), std::ranges::max(traffic)) / shape.microbatches;
}

double SearchSpace::depth() const {
  double depth = shape.microbatches;
  for (const auto &[area, most] : llvm::zip(areas, room))
    if (area > 0)
      depth = std::min(depth, static_cast<double>(most) * trip / area);
  return depth;
}

double SearchSpace::shortestPeriod() const { return std::max(busiest, trip / depth()); }

void SearchSpace::reserve(llvm::ArrayRef<double> buffers) {
  const std::vector<double> free = problem.roomByRank();
  for (int rank = 0; rank < shape.ranks; ++rank)
    room[rank] = roomOf(free[rank] - buffers[rank], problem.memoryLimit);
}

SearchSpace SearchSpace::widened(double factor) const {
  constexpr double widest = 1000; // More would overflow `Units`.
  SearchSpace wide = *this;
  for (Units &most : wide.room)
    most = static_cast<Units>(static_cast<double>(most) * std::min(factor, widest));
  return wide;
}

/// No published schedule has more than two microbatches in flight for each rank.
double SearchSpace::widestUseful() const {
  const int inFlight = std::min(shape.microbatches, 2 * shape.ranks + shape.slices - 1);
  double factor = 1;
  for (const auto &[size, most] : llvm::zip(activations, room))
    factor = std::max(factor, inFlight * size / static_cast<double>(most));
  return factor;
}

double SearchSpace::headstartOf(int stage, const Policy &policy) const {
  constexpr double mostOfATrip = 0.7;
  const bool isOuter =
      problem.mayEvict() && busiest > 0 && stages[stage].place < policy[Trait::Outer];
  return isOuter ? policy[Trait::Headstart] * mostOfATrip * trip / busiest : 0;
}

} // namespace schedc::search
