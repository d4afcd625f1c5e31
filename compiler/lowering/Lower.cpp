#include "compiler/lowering/Lower.h"

#include "compiler/lowering/AssignBuffers.h"
#include "compiler/lowering/InsertCollectives.h"
#include "compiler/timing/Replay.h"

namespace schedc {
namespace {

TimedProgram keepTransfers(const Program &written, const Costs &costs) {
  Program bare{written.shape, {}, written.provenance};
  for (const RankProgram &rank : written.ranks) {
    RankProgram &kept = bare.ranks.emplace_back(RankProgram{{}, rank.slots});
    for (const Instruction &each : rank.instructions)
      if (each.op == Op::Compute || each.isTransfer())
        kept.instructions.emplace_back(each.op, each.step).writes = each.writes;
  }
  ProgramTimes times = replay(bare, costs);
  return {std::move(bare), std::move(times)};
}

} // namespace

TimedProgram orderInstructions(const Source &source, const Costs &costs, Collectives collectives) {
  TimedProgram timed = source.written() ? keepTransfers(*source.written(), costs)
                                        : insertTransfers(source.schedule(), costs);
  insertCollectives(timed, collectives);
  return timed;
}

llvm::Expected<ProvedProgram> lower(const Source &source, const Costs &costs,
                                    std::optional<Collectives> collectives, double memoryLimit) {
  const MemoryLimit limit{costs, memoryLimit};
  if (source.isProgramFile() && (!collectives || *collectives == collectivesOf(*source.written())))
    return proveProgram(*source.written(), limit);

  TimedProgram timed = orderInstructions(source, costs, collectives.value_or(Collectives{}));
  assignBuffers(timed); // Before the proof: reusing a slot adds a wait.
  timed.times.clear();  // The proof has no use for them, and needs the room.
  return proveProgram(std::move(timed.program), limit);
}

} // namespace schedc
