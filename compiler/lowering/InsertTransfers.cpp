#include "compiler/lowering/InsertTransfers.h"

#include "compiler/timing/RunEagerly.h"

namespace schedc {

TimedProgram insertTransfers(const SoundSchedule &schedule, const Costs &costs) {
  const Shape &shape = schedule->shape;
  TimedProgram result{{shape, std::vector<RankProgram>(shape.ranks), schedule->provenance},
                      ProgramTimes(shape.ranks)};
  for (int rank = 0; rank < shape.ranks; ++rank) {
    // Three for each action, and room for collectives. Pages that stay unwritten cost nothing.
    const size_t most = 4 * schedule->row(rank).size();
    result.program.ranks[rank].instructions.reserve(most);
    result.times[rank].reserve(most);
  }

  const auto add = [&](Op op, const Step &step, Interval time) -> Step & {
    const int rank = shape.rankOf(step.action);
    prefetchAfter(&(result.times[rank].emplace_back() = time));
    Instruction &added = result.program.ranks[rank].instructions.emplace_back(op, step);
    prefetchAfter(&added);
    return added.step;
  };
  const auto addTransfer = [&](Op op, const Step &step, Interval time) {
    Step &added = add(op, step, time);
    added.joinsNext = false;
    added.action = onward(step.action, 0);
  };
  runEagerly(
      schedule, costs,
      [&](int, Cell cell, Interval time) {
        for (const Step &step : cell)
          add(Op::Compute, step, time);
      },
      [&](const Step &producer, Interval time) {
        addTransfer(Op::Send, producer, time);
        addTransfer(Op::Receive, schedule->steps[schedule.stepOf(onward(producer.action, 1))],
                    time);
      });
  return result;
}

} // namespace schedc
