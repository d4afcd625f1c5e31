#include "compiler/lowering/InsertCollectives.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

struct Insertion {
  /// How many of the old instructions go before it.
  int index;
  Instruction instruction;
  Interval time;
};

std::vector<Insertion> findInsertions(const TimedProgram &timed, int rank,
                                      llvm::ArrayRef<PlacedCollective> collectives, Clock &clock) {
  const std::vector<Instruction> &list = timed.program.ranks[rank].instructions;
  std::vector<Insertion> insertions;
  int steps = 0;
  int scanned = 0;
  int afterSends = 0;
  for (const auto &[position, collective] : collectives) {
    for (; scanned < std::ssize(list); ++scanned) {
      const Instruction &instruction = list[scanned];
      if (instruction.op == Op::Compute && steps == position)
        break;
      if (instruction.op == Op::Compute)
        ++steps;
      if (instruction.lane() == Lane::Compute)
        clock.holdUntil(rank, Lane::Compute, timed.times[rank][scanned].end);
      if (instruction.op != Op::Receive)
        afterSends = scanned + 1;
    }
    insertions.push_back({afterSends, collective,
                          clock.runCollective(rank, collective.op, collective.action().stage)});
  }
  return insertions;
}

/// In place, from the back.
void apply(llvm::ArrayRef<Insertion> insertions, std::vector<Instruction> &list,
           std::vector<Interval> &times) {
  auto end = std::ssize(list);
  auto shift = std::ssize(insertions);
  list.resize(end + shift);
  times.resize(end + shift);
  for (const auto &[index, instruction, time] : llvm::reverse(insertions)) {
    std::move_backward(list.begin() + index, list.begin() + end, list.begin() + end + shift);
    std::move_backward(times.begin() + index, times.begin() + end, times.begin() + end + shift);
    end = index;
    --shift;
    list[index + shift] = instruction;
    times[index + shift] = time;
  }
}

} // namespace

void insertCollectives(TimedProgram &timed, const CollectivePlan &plan, const Costs &costs) {
  if (plan.empty())
    return;
  Clock clock(timed.program.shape, costs);
  for (int rank = 0; rank < timed.program.shape.ranks; ++rank)
    apply(findInsertions(timed, rank, plan.of(rank), clock), timed.program.ranks[rank].instructions,
          timed.times[rank]);
}

} // namespace schedc
