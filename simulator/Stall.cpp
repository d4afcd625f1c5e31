#include "simulator/Stall.h"

#include "compiler/lowering/InsertCollectives.h"
#include "compiler/timing/Replay.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

std::string worstHoldUp(const Timeline &timeline) {
  const Program &program = timeline.program;
  ActionTable<double> madeAt(program.shape, 0);
  double longest = 0;
  int worstRank = none;
  std::pair<const Instruction *, const Instruction *> worst;
  for (int rank = 0; rank < program.shape.ranks; ++rank) {
    const Instruction *receive = nullptr;
    double receivedAt = 0;
    for (const auto &[instruction, time] :
         llvm::zip(program.ranks[rank].instructions, timeline.times[rank])) {
      if (instruction.op == Op::Compute) {
        madeAt[instruction.action()] = time.end;
      } else if (instruction.op == Op::Receive) {
        receive = &instruction;
        receivedAt = time.end;
      } else if (instruction.op == Op::Send &&
                 receivedAt - madeAt[instruction.action()] > longest) {
        longest = receivedAt - madeAt[instruction.action()];
        worstRank = rank;
        worst = {receive, &instruction};
      }
    }
  }
  if (worstRank == none)
    return "";
  return text("rank {0}: {1} holds up {2} for {3}", worstRank, program.describe(*worst.first),
              program.describe(*worst.second), number(longest, 6));
}

} // namespace

std::optional<Stall> findStall(const Source &source, const Costs &costs) {
  const Program *written = source.written();
  if (!written)
    return std::nullopt;
  const Timeline queued{*written, replay(*written, costs)};
  const double makespan = figuresOf(queued).makespan();
  Timeline eager = insertTransfers(source.schedule(), costs, source.writtenCollectives());
  insertCollectives(eager, source.writtenCollectives(), costs);
  if (makespan <= figuresOf(eager).makespan() * (1 + 1e-9))
    return std::nullopt;
  return Stall{makespan, worstHoldUp(queued)};
}

} // namespace schedc
