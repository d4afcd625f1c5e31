#include "compiler/lowering/InsertTransfers.h"

#include "compiler/timing/RunEagerly.h"

namespace schedc {

TimedProgram insertTransfers(const SoundSchedule &schedule, const Costs &costs,
                             const CollectivePlan &collectives) {
  const Shape &shape = schedule->shape;
  TimedProgram result{{shape, std::vector<RankProgram>(shape.ranks), schedule->provenance},
                      ProgramTimes(shape.ranks)};
  for (int rank = 0; rank < shape.ranks; ++rank) {
    // Three for each action, and room for collectives. Pages that stay unwritten cost nothing.
    const size_t most = 4 * schedule->row(rank).size();
    result.program.ranks[rank].instructions.reserve(most);
    result.times[rank].reserve(most);
  }

  // Built in place: a copy of what was just written field by field stalls the processor.
  const auto add = [&](Op op, const Step &step, Interval time) -> Instruction & {
    const int rank = shape.rankOf(step.action);
    prefetchAfter(&result.times[rank].emplace_back(time));
    Instruction &instruction = result.program.ranks[rank].instructions.emplace_back(op, step);
    prefetchAfter(&instruction);
    return instruction;
  };
  runEagerly(
      schedule, costs, collectives,
      [&](int, Cell cell, Interval time) {
        for (const Step &step : cell)
          add(Op::Compute, step, time);
      },
      [&](const Step &producer, Message message, Interval time) {
        const Step &consumer = schedule->steps[schedule.stepOf(message.consumer)];
        add(Op::Send, producer, time).setMessage(message);
        add(Op::Receive, consumer, time).setMessage(message);
      });
  return result;
}

} // namespace schedc
