#include "dsl/Squeeze.h"

#include "compiler/Limits.h"
#include "compiler/proof/Memory.h"

#include "llvm/ADT/STLExtras.h"

#include <map>
#include <numeric>

namespace schedc::dsl {
namespace {

/// Unit costs. A checkpoint is tiny but not free, or every F with an R could jump the queue.
Costs costsForCounting(int stages) {
  Costs unit(stages);
  for (StageCosts &stage : unit.stages)
    stage.checkpoint = 1.0 / 1024;
  return unit;
}

class Squeezer {
public:
  Squeezer(const SoundSchedule &schedule, const Location &statement)
      : schedule(schedule), shape(schedule->shape), statement(statement),
        unit(costsForCounting(shape.stages())),
        room(std::ranges::max(MemoryModel(schedule, unit).peaks())), result(*schedule),
        tickOf(schedule->steps.size(), notRun), nextAlike(schedule->steps.size()) {
    for (int rank = 0; rank < shape.ranks; ++rank) {
      const int begin = schedule->rowBegin(rank);
      Row &row = rows.emplace_back(Row{begin, begin, schedule->rowEnd(rank)});
      // By stage and role.
      std::map<std::pair<int, int>, int> firstOf;
      for (int step = row.end - 1; step >= begin; --step) {
        const Action action = actionAt(step);
        if (action.pass == Pass::Forward)
          ++row.forwardsLeft;
        if (!computes(action.pass))
          continue;
        int &first = firstOf.try_emplace({action.stage, roleOf(action.pass)}, none).first->second;
        nextAlike[step] = std::exchange(first, step);
      }
      llvm::append_range(row.candidates, llvm::make_second_range(firstOf));
    }
  }

  Schedule run() && {
    std::vector<int> awake(rows.size());
    std::iota(awake.begin(), awake.end(), 0);
    for (int tick = 0; !awake.empty(); ++tick) {
      std::vector<int> next;
      const auto wake = [&](int rank) {
        if (std::exchange(rows[rank].wokenIn, tick) != tick)
          next.push_back(rank);
      };
      for (const int rank : awake) {
        const int ran = runOne(rows[rank], tick);
        if (ran == none)
          continue;
        wake(rank);
        shape.forEachSent(actionAt(ran),
                          [&](Message message) { wake(shape.rankOf(message.consumer)); });
      }
      awake = std::move(next);
    }
    return std::move(result);
  }

private:
  static constexpr int notRun = INT32_MAX;

  struct Row {
    /// The earliest step that has not run, and where the next one to run is written.
    int head;
    int output;
    int end;
    int64_t forwardsLeft = 0;
    double held = 0;
    int wokenIn = none;
    /// The earliest step not yet run of each stage and role: within those, order is kept.
    std::vector<int> candidates = {};
  };

  Action actionAt(int step) const { return schedule->steps[step].action; }
  double growthOf(int step) const {
    const MemoryChange change = memoryChangeOf(actionAt(step), unit, schedule);
    return change.taken - change.freed;
  }

  void spend(int64_t steps) {
    if ((work += steps) > limits::evaluationSteps)
      abandon(pastLimit(limits::evaluationSteps, "evaluation steps", statement));
  }

  bool isReady(int step, int tick) const {
    bool ready = true;
    schedule.forEachNeed(actionAt(step),
                         [&](Action need) { ready &= tickOf[schedule.stepOf(need)] < tick; });
    return ready;
  }

  /// An action that jumps the queue adds what it takes to every step that it passes.
  bool hasRoom(const Row &row, int step) {
    if (growthOf(step) <= 0)
      return true;
    double level = row.held + growthOf(step);
    int passed = row.head;
    for (; passed < step && level <= room; ++passed)
      level += tickOf[passed] == notRun ? growthOf(passed) : 0;
    spend(passed - row.head);
    return level <= room;
  }

  int runOne(Row &row, int tick) {
    spend(std::ssize(row.candidates));
    const auto priority = [&](int step) {
      return std::pair(row.forwardsLeft == 0 && actionAt(step).pass == Pass::Weight, step);
    };
    int *best = nullptr;
    for (int &step : row.candidates)
      if (step != none && (!best || priority(step) < priority(*best)) && isReady(step, tick) &&
          hasRoom(row, step))
        best = &step;
    if (!best)
      return none;

    const int step = std::exchange(*best, nextAlike[*best]);
    emit(row, step, tick);
    // O, D and L take no tick, and stay behind all that stood before them.
    for (; row.head < row.end; ++row.head) {
      if (!computes(actionAt(row.head).pass))
        emit(row, row.head, tick);
      else if (tickOf[row.head] == notRun)
        break;
    }
    return step;
  }

  void emit(Row &row, int step, int tick) {
    tickOf[step] = tick;
    result.steps[row.output++] = schedule->steps[step];
    row.held += growthOf(step);
    if (actionAt(step).pass == Pass::Forward)
      --row.forwardsLeft;
  }

  const SoundSchedule &schedule;
  const Shape &shape;
  const Location &statement;
  const Costs unit;
  const double room;
  Schedule result;
  std::vector<int> tickOf;
  std::vector<int> nextAlike;
  std::vector<Row> rows;
  int64_t work = 0;
};

} // namespace

llvm::Expected<SoundSchedule> squeeze(const SoundSchedule &schedule, const Location &statement) {
  if (llvm::any_of(schedule->steps, [](const Step &step) { return step.joinsNext; }))
    return refuse({Code::Syntax, "'squeeze' cannot move overlapped cells", statement});
  llvm::Expected<Schedule> squeezed = attempt([&] { return Squeezer(schedule, statement).run(); });
  if (!squeezed)
    return squeezed.takeError();
  return verifySchedule(std::move(*squeezed));
}

} // namespace schedc::dsl
