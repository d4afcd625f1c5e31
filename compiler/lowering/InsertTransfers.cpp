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

  const auto add = [&](const Instruction &instruction, Interval time) {
    const int rank = shape.rankOf(instruction.action());
    prefetchAfter(&result.times[rank].emplace_back(time));
    prefetchAfter(&result.program.ranks[rank].instructions.emplace_back(instruction));
  };
  runEagerly(
      schedule, costs, collectives,
      [&](int, Cell cell, Interval time) {
        for (const Step &step : cell)
          add({Op::Compute, step}, time);
      },
      [&](const Step &producer, Message message, Interval time) {
        const Step &consumer = schedule->steps[schedule.stepOf(message.consumer)];
        add(Instruction::transfer(Op::Send, message, producer), time);
        add(Instruction::transfer(Op::Receive, message, consumer), time);
      });
  return result;
}

} // namespace schedc
