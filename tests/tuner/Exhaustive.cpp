#include "tests/tuner/Exhaustive.h"

#include "compiler/Needs.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <map>

namespace schedc::test {
namespace {

constexpr double never = Costs::unlimited;

template <typename Visit> void forEachPlainNeed(const Shape &shape, Action action, Visit visit) {
  forEachNeed(shape, action, [](Action other) { return !needsVersion2(other.pass); }, visit);
}

std::vector<std::string> recipesOf(const TuningProblem &problem) {
  std::vector<std::string> recipes;
  for (const auto &[middle, isAllowed] :
       {std::pair("", true), {"R", problem.mayRecompute}, {"ODL", problem.mayOffload}}) {
    if (isAllowed)
      recipes.push_back(text("F{0}B", middle));
    if (isAllowed && !problem.wholeBackward)
      recipes.push_back(text("F{0}IW", middle));
  }
  return recipes;
}

/// Grows all schedules together, a cell at a time. Of two that have run the same actions, one that
/// is nowhere later makes the other needless. A task is one stage's work on one microbatch.
class Enumeration {
public:
  explicit Enumeration(const TuningProblem &problem)
      : problem(problem), shape(problem.shape), costs(problem.costs),
        tasks(shape.stages() * shape.microbatches), recipes(recipesOf(problem)),
        takesInOrder(costs.areMicrobatchesAlike() && shape.copies.empty() && shape.slices == 1 &&
                     !problem.mayOffload && !problem.mayRecompute) {}

  double run() {
    Layer layer;
    layer[State(tasks)] = {Times(ClocksOfARank * shape.ranks + flows * tasks)};
    double best = never;
    // The order of `State` is such that every step leads to a later entry.
    for (; !layer.empty(); layer.erase(layer.begin())) {
      const auto &[state, front] = *layer.begin();
      if (state == State(tasks, finished))
        for (const Times &times : front)
          best = std::min(best, valueOf(times));
      for (int task = 0; task < tasks; ++task)
        for (int recipe = 0; recipe < std::ssize(recipes); ++recipe)
          if (mayFollow(state[task], recipe))
            extend(state, front, task, recipe, layer);
    }
    return best;
  }

private:
  /// How many actions of which recipe a task has run.
  struct Progress {
    int done = 0;
    int recipe = 0;

    auto operator<=>(const Progress &) const = default;
  };
  static constexpr Progress finished = {std::numeric_limits<int>::max(), 0};
  using State = std::vector<Progress>;

  /// For each rank, its `Clock`s. Then, for each task and `Flow`, when its unused inputs arrive.
  using Times = std::vector<double>;
  enum Clock : uint8_t { RowIsFree, CopyLaneIsFree, MinusBeginning, ClocksOfARank };
  static constexpr int flows = 3;
  using Layer = std::map<State, std::vector<Times>>;

  int taskOf(Action action) const { return action.stage * shape.microbatches + action.microbatch; }
  Action actionOf(int task, char letter) const {
    return {task / shape.microbatches, knownPass(letter), task % shape.microbatches};
  }
  int inputOf(Action action, Flow flow) const {
    return ClocksOfARank * shape.ranks + flows * taskOf(action) + static_cast<int>(flow);
  }

  /// A recipe is chosen at the F, and whether to split at the backward.
  bool mayFollow(Progress progress, int recipe) const {
    return progress != finished &&
           (progress.done == 0 || firstWithTheSameStart(progress.done, recipe) == progress.recipe);
  }
  int firstWithTheSameStart(int done, int recipe) const {
    const bool isBeforeSplit = recipes[recipe].find('I') >= static_cast<size_t>(done);
    return recipes[recipe].back() == 'W' && isBeforeSplit ? recipe - 1 : recipe;
  }

  bool hasRun(const State &state, Action action) const {
    const Progress progress = state[taskOf(action)];
    return progress == finished ||
           llvm::any_of(recipes[progress.recipe].substr(0, progress.done), [&](char letter) {
             return roleOf(knownPass(letter)) == roleOf(action.pass);
           });
  }

  bool isReady(const State &state, Action action) const {
    bool isReady = !takesInOrder || action.microbatch == 0 ||
                   hasRun(state, {action.stage, action.pass, action.microbatch - 1});
    forEachPlainNeed(shape, action, [&](Action need) {
      isReady &= taskOf(need) == taskOf(action) || hasRun(state, need);
    });
    return isReady;
  }

  bool fits(const State &state, int rank) const {
    double device = 0;
    double host = 0;
    for (const int stage : stagesByRank[rank])
      device += costs.stages[stage].staticMemory;
    for (int task = 0; task < tasks; ++task) {
      const auto [done, recipe] = state[task];
      if (done == 0 || state[task] == finished || shape.rankOf(actionOf(task, 'F')) != rank)
        continue;
      const Action last = actionOf(task, recipes[recipe][done - 1]);
      device +=
          costs.sizeOf(recipes[recipe][done] == 'R' ? Value::Checkpoint : last.verb().makes, last);
      host += last.verb().keepsHostCopy ? costs.sizeOf(Value::Activation, last) : 0;
    }
    return fitsWithin(device, problem.memoryLimit) && fitsWithin(host, problem.hostMemoryLimit);
  }

  double valueOf(const Times &times) const {
    double value = 0;
    for (int first = 0; first < ClocksOfARank * shape.ranks; first += ClocksOfARank)
      value = std::max(value, times[first + RowIsFree] + times[first + MinusBeginning]);
    return value;
  }

  void extend(const State &before, llvm::ArrayRef<Times> front, int task, int recipe,
              Layer &layer) const {
    const int done = before[task].done + 1;
    const Action action = actionOf(task, recipes[recipe][done - 1]);
    if (firstWithTheSameStart(done, recipe) != recipe || !isReady(before, action))
      return;
    State state = before;
    state[task] = done == std::ssize(recipes[recipe]) ? finished : Progress{done, recipe};
    const int rank = shape.rankOf(action);
    if (!fits(state, rank))
      return;
    const bool isFirst = llvm::none_of(llvm::seq(0, tasks), [&](int other) {
      return before[other].done > 0 && shape.rankOf(actionOf(other, 'F')) == rank;
    });
    for (const Times &times : front)
      addToFront(after(action, isFirst, times), layer[state]);
  }

  Times after(Action action, bool isFirst, Times times) const {
    double *clocks = &times[ClocksOfARank * shape.rankOf(action)];
    const bool isCopy = action.verb().lane == Lane::Copy;
    double &free = clocks[isCopy ? CopyLaneIsFree : RowIsFree];
    double start = std::max(free, clocks[RowIsFree]);
    for (const Flow flow : {Flow::None, action.verb().flow})
      start = std::max(start, std::exchange(times[inputOf(action, flow)], 0));
    if (isFirst && problem.objective == Objective::Span)
      clocks[MinusBeginning] = -start;
    free = start + costs.timeOf(action);
    if (isCopy)
      times[inputOf(action, Flow::None)] = free;
    shape.forEachSent(action, [&](Message message) {
      double &arrival = times[inputOf(message.consumer, action.verb().flow)];
      arrival = std::max(arrival, free + costs.latency);
    });
    return times;
  }

  static void addToFront(Times times, std::vector<Times> &front) {
    const auto isNowhereLater = [](const Times &first, const Times &second) {
      return std::ranges::equal(first, second, std::less_equal());
    };
    if (llvm::any_of(front, [&](const Times &other) { return isNowhereLater(other, times); }))
      return;
    std::erase_if(front, [&](const Times &other) { return isNowhereLater(times, other); });
    front.push_back(std::move(times));
  }

  const TuningProblem &problem;
  const Shape &shape;
  const Costs &costs;
  const int tasks;
  const std::vector<std::vector<int>> stagesByRank = shape.stagesByRank();
  /// One that splits comes just after its twin that does not.
  const std::vector<std::string> recipes;
  /// Whether every stage may take its microbatches in order, since they are all the same.
  const bool takesInOrder;
};

using Row = std::vector<Step>;

/// Adds to `rows` every way of finishing `row` with `left`, in which an I stands for a B too.
void completeRow(const TuningProblem &problem, Row &row, const std::vector<Action> &left,
                 std::vector<Row> &rows) {
  if (left.empty())
    rows.push_back(row);
  for (const Action next : left) {
    bool isReady = true;
    forEachPlainNeed(problem.shape, next, [&](Action need) {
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
