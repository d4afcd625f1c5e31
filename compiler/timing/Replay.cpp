#include "compiler/timing/Replay.h"

#include "compiler/proof/Rendezvous.h"

namespace schedc {

ProgramTimes replay(const Program &program, const Costs &costs) {
  Clock clock(program.shape, costs);
  ActionTable<double> madeAt(program.shape, 0);
  ProgramTimes times;
  std::vector<std::vector<double>> recordedAt;
  for (const RankProgram &rank : program.ranks) {
    times.emplace_back(rank.instructions.size());
    recordedAt.emplace_back(rank.events);
  }

  const auto begin = [&](int rank, const Instruction &instruction) {
    if (instruction.waits != none)
      clock.holdUntil(rank, laneOf(instruction.stream()), recordedAt[rank][instruction.waits]);
  };
  const auto finish = [&](int rank, int index, Interval time) {
    const Instruction &instruction = program.ranks[rank].instructions[index];
    times[rank][index] = time;
    if (instruction.op == Op::Compute)
      madeAt[instruction.action()] = time.end;
    // A stream only starts a copy or a collective, so its event does not wait for their end.
    if (instruction.records != none)
      recordedAt[rank][instruction.records] = clock.now(rank, laneOf(instruction.stream()));
  };

  Rendezvous run(program);
  const auto runLocal = [&](int rank) {
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    const int index = run.position(rank);
    const Instruction &instruction = list[index];
    begin(rank, instruction);
    if (instruction.op != Op::Compute) {
      finish(rank, index, clock.runCollective(rank, instruction.op, instruction.action().stage));
    } else if (index > 0 && list[index - 1].step.joinsNext) {
      const Interval time = clock.runCell(rank, {list[index - 1].step, instruction.step});
      finish(rank, index - 1, time);
      finish(rank, index, time);
    } else if (!instruction.step.joinsNext) {
      finish(rank, index, clock.runCell(rank, instruction.step));
    }
  };
  const auto runTransfer = [&](int sender, int receiver) {
    begin(sender, *run.headOf(sender));
    begin(receiver, *run.headOf(receiver));
    const Message message = run.headOf(sender)->message();
    const Interval time = clock.runTransfer(message, madeAt[message.producer]);
    finish(sender, run.position(sender), time);
    finish(receiver, run.position(receiver), time);
  };
  run.run(runLocal, runTransfer);
  return times;
}

} // namespace schedc
