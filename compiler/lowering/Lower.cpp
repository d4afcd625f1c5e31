#include "compiler/lowering/Lower.h"

#include "compiler/lowering/AssignEvents.h"
#include "compiler/lowering/AssignSlots.h"
#include "compiler/lowering/InsertCollectives.h"
#include "compiler/lowering/InterleaveStreams.h"
#include "compiler/timing/Replay.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

TimedProgram keepTransfers(const Program &written, const Costs &costs) {
  Program bare{written.shape, {}, written.provenance};
  for (const RankProgram &rank : written.ranks) {
    RankProgram &kept = bare.ranks.emplace_back(RankProgram{{}, rank.slots, 0, rank.slotLists});
    for (Instruction instruction : rank.instructions) {
      instruction.reads = instruction.waits = instruction.records = none;
      if (instruction.hasMicrobatch())
        kept.instructions.push_back(instruction);
    }
  }
  ProgramTimes times = replay(bare, costs);
  return {std::move(bare), std::move(times)};
}

TimedProgram orderTransfers(const Source &source, const Costs &costs,
                            const CollectivePlan &collectives) {
  return source.written() ? keepTransfers(*source.written(), costs)
                          : insertTransfers(source.schedule(), costs, collectives);
}

llvm::Expected<ProvedProgram> runPasses(const Source &source, const Costs &costs,
                                        const RuntimeLowering &how) {
  const CollectivePlan collectives =
      planCollectives(*source.schedule(), how.collectives, how.gatheredStages, how.cells);
  TimedProgram timed = orderTransfers(source, costs, collectives);
  assignSlots(timed); // Before anything moves, so that the memory is what `check` reports.
  const Receives receives = source.isProgramFile() ? Receives::AsWritten
                            : how.receivesSpin     ? Receives::WhenDue
                                                   : Receives::BeforeDue;
  interleaveStreams(timed, receives, how.cells);
  insertCollectives(timed, collectives, costs);
  timed.times.clear(); // The proof has no use for them, and needs the room.
  assignEvents(timed.program);
  return proveProgram(std::move(timed.program), MemoryLimit{costs, how.memoryLimit});
}

} // namespace

TimedProgram orderInstructions(const Source &source, const Costs &costs, Collectives collectives) {
  const CollectivePlan plan = planCollectives(*source.schedule(), collectives);
  TimedProgram timed = orderTransfers(source, costs, plan);
  insertCollectives(timed, plan, costs);
  return timed;
}

llvm::Expected<ProvedProgram> lower(const Source &source, const Costs &costs,
                                    std::optional<Collectives> collectives, double memoryLimit) {
  const Collectives own = source.isProgramFile() ? collectivesOf(*source.written()) : Collectives{};
  const Collectives costed = collectivesCostedIn(costs);
  const Collectives wanted = collectives.value_or(
      Collectives{.reduce = own.reduce || costed.reduce, .shard = own.shard || costed.shard});
  if (source.isProgramFile() && wanted == own)
    return proveProgram(*source.written(), MemoryLimit{costs, memoryLimit});
  return runPasses(source, costs,
                   {.collectives = wanted, .memoryLimit = memoryLimit, .cells = Cells::Whole});
}

llvm::Expected<ProvedProgram> lowerForRuntime(const Source &source, const Costs &costs,
                                              const RuntimeLowering &how) {
  const bool hasOverlap =
      llvm::any_of(source.schedule()->steps, [](const Step &step) { return step.joinsNext; });
  const bool splits = hasOverlap && how.cells == Cells::Split;
  if (!splits && source.isProgramFile() && how.gatheredStages == defaultGatheredStages)
    return lower(source, costs, how.collectives, how.memoryLimit);
  if (hasOverlap && !splits && how.collectives.shard && how.gatheredStages < 2)
    return refuse({Code::Usage, "an overlapped cell computes on two stages at once, so at least 2 "
                                "must be gathered at a time"});

  // It is fastest to order the transfers for the halves. That may take another slot, so the order
  // for whole cells is the second choice.
  if (splits && !source.written()) {
    Schedule halves = *source.schedule();
    for (Step &step : halves.steps)
      step.joinsNext = false;
    llvm::Expected<ProvedProgram> program =
        runPasses(Source(llvm::cantFail(verifySchedule(std::move(halves)))), costs, how);
    if (program)
      return program;
    llvm::consumeError(program.takeError());
  }
  return runPasses(source, costs, how);
}

} // namespace schedc
