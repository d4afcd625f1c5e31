#include "tests/tuner/Exhaustive.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

namespace schedc::test {
namespace {

constexpr double never = Costs::unlimited;

/// Grows all schedules together, a cell at a time. Of two that have run the same actions, one that
/// is nowhere later makes the other needless.
class Enumeration {
public:
  explicit Enumeration(const TuningProblem &problem)
      : problem(problem), shape(problem.shape), stages(shape.stages()) {}

  double run() {
    Layer layer;
    Times zero(2 * shape.ranks + 2 * stages * shape.microbatches);
    layer[Counts(stages)] = {zero};
    double best = never;
    // The order of `Counts` is such that every step leads to a later entry.
    for (; !layer.empty(); layer.erase(layer.begin())) {
      const auto &[counts, front] = *layer.begin();
      const bool isDone =
          llvm::all_of(counts, [&](const auto &count) { return count[2] == shape.microbatches; });
      for (const Times &times : front) {
        if (isDone)
          best = std::min(best, valueOf(times));
        for (int stage = 0; stage < stages; ++stage)
          for (const Pass pass : {Pass::Forward, Pass::Backward, Pass::Input, Pass::Weight})
            extend(counts, times, {stage, pass, counts[stage][roleOf(pass)]}, layer);
      }
    }
    return best;
  }

private:
  /// For each stage: its forwards, its input gradients and its weight gradients so far.
  using Counts = std::vector<std::array<int, chain::roleCount>>;
  /// When each rank is free; minus when each began; when each unused tensor arrives.
  using Times = std::vector<double>;
  using Layer = std::map<Counts, std::vector<Times>>;

  int inputOf(Action action) const {
    return 2 * shape.ranks + (2 * action.stage + roleOf(action.pass)) * shape.microbatches +
           action.microbatch;
  }

  double valueOf(const Times &times) const {
    double value = 0;
    for (int rank = 0; rank < shape.ranks; ++rank)
      value = std::max(value, times[rank] + times[shape.ranks + rank]);
    return value;
  }

  bool fits(const Counts &counts, int rank) const {
    double level = 0;
    for (int stage = 0; stage < stages; ++stage) {
      const auto [forwards, inputs, weights] = counts[stage];
      const StageCosts &costs = problem.costs.stages[stage];
      if (shape.rankOfStage[stage] == rank)
        level += costs.staticMemory + (forwards - inputs) * costs.activation +
                 (inputs - weights) * costs.retained;
    }
    return fitsWithin(level, problem.memoryLimit);
  }

  void extend(const Counts &before, const Times &earlier, Action action, Layer &layer) const {
    bool isReady = action.microbatch < shape.microbatches;
    chain::forEachNeed(shape, action, [&](Action need) {
      isReady &= before[need.stage][roleOf(need.pass)] > action.microbatch;
    });
    if (!isReady || (problem.wholeBackward && action.pass == Pass::Input))
      return;
    const int rank = shape.rankOf(action);
    Counts counts = before;
    ++counts[action.stage][roleOf(action.pass)];
    counts[action.stage][2] += action.pass == Pass::Backward;
    if (!fits(counts, rank))
      return;

    Times times = earlier;
    double start = times[rank];
    if (action.pass != Pass::Weight)
      start = std::max(start, std::exchange(times[inputOf(action)], 0));
    if (problem.objective == Objective::Span && action == Action(rank, Pass::Forward, 0))
      times[shape.ranks + rank] = -start;
    times[rank] = start + problem.costs.timeOf(action);
    if (const std::optional<Message> sent = chain::sentBy(shape, action))
      times[inputOf(sent->consumer)] = times[rank] + problem.costs.latency;

    const auto isNowhereLater = [](const Times &first, const Times &second) {
      return std::ranges::equal(first, second, std::less_equal());
    };
    std::vector<Times> &front = layer[counts];
    if (llvm::any_of(front, [&](const Times &other) { return isNowhereLater(other, times); }))
      return;
    std::erase_if(front, [&](const Times &other) { return isNowhereLater(times, other); });
    front.push_back(std::move(times));
  }

  const TuningProblem &problem;
  const Shape &shape;
  const int stages;
};

using Row = std::vector<Step>;

/// Adds to `rows` every way of finishing `row` with `left`, in which an I stands for a B too.
void completeRow(const TuningProblem &problem, Row &row, const std::vector<Action> &left,
                 std::vector<Row> &rows) {
  if (left.empty())
    rows.push_back(row);
  for (const Action next : left) {
    bool isReady = true;
    chain::forEachNeed(problem.shape, next, [&](Action need) {
      isReady &=
          !llvm::is_contained(left, need.pass == Pass::Forward ? need : need.as(Pass::Input));
    });
    if (!isReady)
      continue;
    std::vector<Action> rest = left;
    std::erase(rest, next);
    const auto append = [&](Action action) {
      const size_t size = row.size();
      row.push_back({action});
      completeRow(problem, row, rest, rows);
      if (problem.costs.overlap < 1 && size > 0 && (size == 1 || !row[size - 2].joinsNext) &&
          canOverlap(row[size - 1].action.pass, action.pass)) {
        row[size - 1].joinsNext = true;
        completeRow(problem, row, rest, rows);
        row[size - 1].joinsNext = false;
      }
      row.pop_back();
    };
    if (!problem.wholeBackward || next.pass != Pass::Input)
      append(next);
    if (next.pass == Pass::Input) {
      std::erase(rest, next.as(Pass::Weight));
      append(next.as(Pass::Backward));
    }
  }
}

double bestCompletion(const TuningProblem &problem, const Schedule &begun,
                      llvm::ArrayRef<std::vector<Row>> rowsByRank) {
  if (rowsByRank.empty()) {
    std::optional<SoundSchedule> sound = llvm::expectedToOptional(verifySchedule(begun));
    if (!sound)
      return never;
    const Figures figures = llvm::cantFail(simulate(Source(std::move(*sound)), problem.costs));
    return fitsWithin(figures.peakMemory(), problem.memoryLimit) ? problem.valueOf(figures) : never;
  }
  double best = never;
  for (const Row &row : rowsByRank.front()) {
    Schedule schedule = begun;
    llvm::append_range(schedule.steps, row);
    schedule.endRow();
    best = std::min(best, bestCompletion(problem, schedule, rowsByRank.drop_front()));
  }
  return best;
}

} // namespace

double optimumOf(const TuningProblem &problem) { return Enumeration(problem).run(); }

double optimumBySimulation(const TuningProblem &problem) {
  std::vector<std::vector<Row>> rowsByRank;
  for (const std::vector<int> &stages : problem.shape.stagesByRank()) {
    std::vector<Action> actions;
    for (const int stage : stages)
      for (int microbatch = 0; microbatch < problem.shape.microbatches; ++microbatch)
        for (const Pass pass : {Pass::Forward, Pass::Input, Pass::Weight})
          actions.emplace_back(stage, pass, microbatch);
    Row row;
    completeRow(problem, row, actions, rowsByRank.emplace_back());
  }
  Schedule empty;
  empty.shape = problem.shape;
  return bestCompletion(problem, empty, rowsByRank);
}

} // namespace schedc::test
