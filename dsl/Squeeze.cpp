#include "dsl/Squeeze.h"

#include "compiler/Limits.h"
#include "compiler/proof/Memory.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc::dsl {
namespace {

class Squeezer {
public:
  Squeezer(const SoundSchedule &schedule, const Location &statement)
      : schedule(schedule), statement(statement), unit(schedule->shape.stages()),
        room(std::ranges::max(MemoryModel(schedule, unit).peaks())), result(*schedule),
        slotOf(schedule->steps.size(), notRun), nextAlike(schedule->steps.size()) {
    std::vector<std::array<int, roleCount>> firstOf(schedule->shape.stages(), {none, none, none});
    for (int at = static_cast<int>(schedule->steps.size()) - 1; at >= 0; --at)
      nextAlike[at] = std::exchange(firstOf[actionAt(at).stage][roleOf(actionAt(at).pass)], at);
    for (const std::vector<int> &stages : schedule->shape.stagesByRank()) {
      const int rank = static_cast<int>(rows.size());
      const int begin = schedule->rowBegin(rank);
      Row &row = rows.emplace_back(Row{begin, begin, schedule->rowEnd(rank),
                                       std::ssize(stages) * schedule->shape.microbatches});
      for (const int stage : stages)
        llvm::append_range(row.candidates, firstOf[stage]);
    }
  }

  Schedule run() && {
    std::vector<int> awake(rows.size());
    std::iota(awake.begin(), awake.end(), 0);
    for (int slot = 0; !awake.empty(); ++slot) {
      std::vector<int> next;
      for (const int rank : awake) {
        const int ran = runOne(rows[rank], slot);
        if (ran == none)
          continue;
        for (const int woken : {rank, schedule->shape.destinationOf(actionAt(ran))})
          if (woken != none && std::exchange(rows[woken].wokenIn, slot) != slot)
            next.push_back(woken);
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
    int64_t forwardsLeft;
    double held = 0;
    int wokenIn = none;
    /// The earliest step not yet run of each stage and role: within those, order is kept.
    std::vector<int> candidates = {};
  };

  Action actionAt(int step) const { return schedule->steps[step].action; }
  double growthOf(int step) const {
    return memoryTakenBy(actionAt(step), unit) - memoryFreedBy(actionAt(step), unit);
  }

  void spend(int64_t steps) {
    if ((work += steps) > limits::evaluationSteps)
      abandon(pastLimit(limits::evaluationSteps, "evaluation steps", statement));
  }

  bool isReady(int step, int slot) const {
    bool ready = true;
    forEachNeed(actionAt(step), schedule->shape.stages(),
                [&](Action need) { ready &= slotOf[schedule.stepOf(need)] < slot; });
    return ready;
  }

  /// A forward that jumps the queue adds its activation to every step that it passes.
  bool hasRoom(const Row &row, int step) {
    if (actionAt(step).pass != Pass::Forward || schedule.isInference())
      return true;
    double level = row.held + growthOf(step);
    int at = row.head;
    for (; at < step && level <= room; ++at)
      level += slotOf[at] == notRun ? growthOf(at) : 0;
    spend(at - row.head);
    return level <= room;
  }

  int runOne(Row &row, int slot) {
    spend(std::ssize(row.candidates));
    const auto priority = [&](int step) {
      return std::pair(row.forwardsLeft == 0 && actionAt(step).pass == Pass::Weight, step);
    };
    int *best = nullptr;
    for (int &step : row.candidates)
      if (step != none && (!best || priority(step) < priority(*best)) && isReady(step, slot) &&
          hasRoom(row, step))
        best = &step;
    if (!best)
      return none;

    const int step = std::exchange(*best, nextAlike[*best]);
    slotOf[step] = slot;
    result.steps[row.output++] = schedule->steps[step];
    row.held += growthOf(step);
    row.forwardsLeft -= actionAt(step).pass == Pass::Forward ? 1 : 0;
    while (row.head < row.end && slotOf[row.head] != notRun)
      ++row.head;
    return step;
  }

  const SoundSchedule &schedule;
  const Location &statement;
  const Costs unit;
  const double room;
  Schedule result;
  std::vector<int> slotOf;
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
