#include "compiler/lowering/Lower.h"

#include "compiler/lowering/AssignEvents.h"
#include "compiler/lowering/AssignSlots.h"
#include "compiler/lowering/InterleaveStreams.h"
#include "compiler/timing/Replay.h"

#include "llvm/ADT/STLExtras.h"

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

TimedProgram orderTransfers(const Source &source, const Costs &costs) {
  return source.written() ? keepTransfers(*source.written(), costs)
                          : insertTransfers(source.schedule(), costs);
}

llvm::Expected<ProvedProgram> runPasses(const Source &source, const Costs &costs,
                                        const RuntimeLowering &how, Cells cells) {
  TimedProgram timed = orderTransfers(source, costs);
  assignSlots(timed); // Before anything moves, so that the memory is what `check` reports.
  const Receives receives = source.isProgramFile() ? Receives::AsWritten
                            : how.receivesSpin     ? Receives::WhenDue
                                                   : Receives::BeforeDue;
  interleaveStreams(timed, receives, cells);
  insertCollectives(timed, how.collectives, how.gatheredStages);
  timed.times.clear(); // The proof has no use for them, and needs the room.
  assignEvents(timed.program);
  return proveProgram(std::move(timed.program), MemoryLimit{costs, how.memoryLimit});
}

} // namespace

TimedProgram orderInstructions(const Source &source, const Costs &costs, Collectives collectives) {
  TimedProgram timed = orderTransfers(source, costs);
  insertCollectives(timed, collectives);
  return timed;
}

llvm::Expected<ProvedProgram> lower(const Source &source, const Costs &costs,
                                    std::optional<Collectives> collectives, double memoryLimit) {
  if (source.isProgramFile() && (!collectives || *collectives == collectivesOf(*source.written())))
    return proveProgram(*source.written(), MemoryLimit{costs, memoryLimit});
  return runPasses(source, costs, {collectives.value_or(Collectives{}), memoryLimit}, Cells::Whole);
}

llvm::Expected<ProvedProgram> lowerForRuntime(const Source &source, const Costs &costs,
                                              const RuntimeLowering &how) {
  const bool hasOverlap =
      llvm::any_of(source.schedule()->steps, [](const Step &step) { return step.joinsNext; });
  if (!hasOverlap && source.isProgramFile() && how.gatheredStages == defaultGatheredStages)
    return lower(source, costs, how.collectives, how.memoryLimit);

  // It is fastest to order the transfers for the halves. That may take another slot, so the order
  // for whole cells is the second choice.
  if (hasOverlap && !source.written()) {
    Schedule halves = *source.schedule();
    for (Step &step : halves.steps)
      step.joinsNext = false;
    llvm::Expected<ProvedProgram> program = runPasses(
        Source(llvm::cantFail(verifySchedule(std::move(halves)))), costs, how, Cells::Split);
    if (program)
      return program;
    llvm::consumeError(program.takeError());
  }
  return runPasses(source, costs, how, Cells::Split);
}

} // namespace schedc
