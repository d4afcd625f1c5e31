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

  const auto begin = [&](int rank, const Instruction &each) {
    if (each.waits != none)
      clock.holdUntil(rank, each.stream(), recordedAt[rank][each.waits]);
  };
  const auto finish = [&](int rank, int at, Interval time) {
    const Instruction &each = program.ranks[rank].instructions[at];
    times[rank][at] = time;
    if (each.op == Op::Compute)
      madeAt[each.action()] = time.end;
    if (each.records != none)
      recordedAt[rank][each.records] = time.end;
  };

  Rendezvous run(program);
  const auto runLocal = [&](int rank) {
    const std::vector<Instruction> &list = program.ranks[rank].instructions;
    const int at = run.position(rank);
    const Instruction &each = list[at];
    begin(rank, each);
    if (each.op != Op::Compute) {
      const double now = clock.now(rank, each.stream());
      finish(rank, at, {now, now});
    } else if (at > 0 && list[at - 1].step.joinsNext) {
      const Interval time = clock.runCell(rank, {list[at - 1].step, each.step});
      finish(rank, at - 1, time);
      finish(rank, at, time);
    } else if (!each.step.joinsNext) {
      finish(rank, at, clock.runCell(rank, each.step));
    }
  };
  const auto runTransfer = [&](int sender, int receiver) {
    begin(sender, *run.headOf(sender));
    begin(receiver, *run.headOf(receiver));
    const Action producer = run.headOf(sender)->action();
    const Interval time = clock.runTransfer(producer, madeAt[producer]);
    finish(sender, run.position(sender), time);
    finish(receiver, run.position(receiver), time);
  };
  run.run(runLocal, runTransfer);
  return times;
}

} // namespace schedc
