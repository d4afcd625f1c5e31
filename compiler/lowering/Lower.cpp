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

struct Lowering {
  Collectives collectives;
  MemoryLimit limit;
  int gatheredStages = defaultGatheredStages;
  Cells cells = Cells::Whole;
};

llvm::Expected<ProvedProgram> runPasses(const Source &source, const Lowering &how) {
  TimedProgram timed = orderTransfers(source, how.limit.costs);
  assignSlots(timed); // Before anything moves, so that the memory is what `check` reports.
  interleaveStreams(timed, source.isProgramFile() ? Receives::AsWritten : Receives::WhenDue,
                    how.cells);
  insertCollectives(timed, how.collectives, how.gatheredStages);
  timed.times.clear(); // The proof has no use for them, and needs the room.
  assignEvents(timed.program);
  return proveProgram(std::move(timed.program), how.limit);
}

} // namespace

TimedProgram orderInstructions(const Source &source, const Costs &costs, Collectives collectives) {
  TimedProgram timed = orderTransfers(source, costs);
  insertCollectives(timed, collectives);
  return timed;
}

llvm::Expected<ProvedProgram> lower(const Source &source, const Costs &costs,
                                    std::optional<Collectives> collectives, double memoryLimit) {
  const MemoryLimit limit{costs, memoryLimit};
  if (source.isProgramFile() && (!collectives || *collectives == collectivesOf(*source.written())))
    return proveProgram(*source.written(), limit);
  return runPasses(source, {collectives.value_or(Collectives{}), limit});
}

llvm::Expected<ProvedProgram> lowerWithoutOverlap(const Source &source, const Costs &costs,
                                                  Collectives collectives, double memoryLimit,
                                                  int gatheredStages) {
  const Lowering how{collectives, {costs, memoryLimit}, gatheredStages, Cells::Split};
  const bool hasOverlap =
      llvm::any_of(source.schedule()->steps, [](const Step &step) { return step.joinsNext; });
  if (!hasOverlap && source.isProgramFile() && gatheredStages == defaultGatheredStages)
    return lower(source, costs, collectives, memoryLimit);

  // It is fastest to order the transfers for the halves. That may take another slot, so the order
  // for whole cells is the second choice.
  if (hasOverlap && !source.written()) {
    Schedule halves = *source.schedule();
    for (Step &step : halves.steps)
      step.joinsNext = false;
    llvm::Expected<ProvedProgram> program =
        runPasses(Source(llvm::cantFail(verifySchedule(std::move(halves)))), how);
    if (program)
      return program;
    llvm::consumeError(program.takeError());
  }
  return runPasses(source, how);
}

} // namespace schedc
