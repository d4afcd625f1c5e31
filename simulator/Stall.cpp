#include "simulator/Stall.h"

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
    for (const auto &[each, time] :
         llvm::zip(program.ranks[rank].instructions, timeline.times[rank])) {
      if (each.op == Op::Compute) {
        madeAt[each.action()] = time.end;
      } else if (each.op == Op::Receive) {
        receive = &each;
        receivedAt = time.end;
      } else if (each.op == Op::Send && receivedAt - madeAt[each.action()] > longest) {
        longest = receivedAt - madeAt[each.action()];
        worstRank = rank;
        worst = {receive, &each};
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
  if (makespan <= figuresOf(insertTransfers(source.schedule(), costs)).makespan() * (1 + 1e-9))
    return std::nullopt;
  return Stall{makespan, worstHoldUp(queued)};
}

} // namespace schedc
