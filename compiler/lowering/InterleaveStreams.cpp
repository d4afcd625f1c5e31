#include "compiler/lowering/InterleaveStreams.h"

namespace schedc {
namespace {

/// For each instruction, the latest one on the other stream that uses one of its slots before it.
/// The first half of a cell stands for both.
std::vector<int> findPredecessors(const RankProgram &rank) {
  const std::vector<Instruction> &list = rank.instructions;
  std::vector<int> predecessors(list.size(), none);
  std::vector<int> lastUseOf(rank.slots, none);
  for (int index = 0; index < std::ssize(list); ++index) {
    int &latest = predecessors[index > 0 && list[index - 1].step.joinsNext ? index - 1 : index];
    rank.forEachSlot(list[index], [&](int slot) {
      const int user = std::exchange(lastUseOf[slot], index);
      if (user != none && list[user].stream() != list[index].stream())
        latest = std::max(latest, user);
    });
  }
  return predecessors;
}

/// Returns the predecessors, with the send of a cell's first half as one of the second half's.
std::vector<int> splitCells(RankProgram &rank) {
  std::vector<Instruction> &list = rank.instructions;
  std::vector<bool> wasFirstHalf;
  wasFirstHalf.reserve(list.size());
  for (Instruction &instruction : list)
    wasFirstHalf.push_back(std::exchange(instruction.step.joinsNext, false));
  std::vector<int> predecessors = findPredecessors(rank);
  for (int index = 0; index < std::ssize(list); ++index)
    if (const int producer = predecessors[index];
        list[index].op == Op::Send && wasFirstHalf[producer])
      predecessors[producer + 1] = index;
  return predecessors;
}

void interleave(RankProgram &rank, std::vector<Interval> &times, Receives receives, Cells cells) {
  const std::vector<int> predecessors =
      cells == Cells::Split ? splitCells(rank) : findPredecessors(rank);
  const std::vector<Instruction> list = rank.instructions;
  const std::vector<Interval> oldTimes = times;
  const int count = static_cast<int>(list.size());
  int placed = 0;
  const auto place = [&](int index) {
    rank.instructions[placed] = list[index];
    times[placed++] = oldTimes[index];
  };

  int cell = 0;
  const auto placeCellsWhile = [&](auto comesFirst) {
    for (; cell < count && (list[cell].isTransfer() || comesFirst()); ++cell) {
      if (list[cell].step.joinsNext)
        place(cell++);
      if (!list[cell].isTransfer())
        place(cell);
    }
  };
  for (int transfer = 0; transfer < count; ++transfer) {
    if (!list[transfer].isTransfer())
      continue;
    placeCellsWhile([&] {
      if (cell <= predecessors[transfer])
        return true;
      if (list[transfer].op == Op::Send || predecessors[cell] >= transfer)
        return false;
      if (receives == Receives::AsWritten)
        return cell < transfer;
      if (list[cell].lane() == Lane::Copy) // Starting a copy takes no time in the row.
        return true;
      const double slack = oldTimes[transfer].start - oldTimes[cell].end;
      return receives == Receives::WhenDue ? slack >= 0 : slack > 0;
    });
    place(transfer);
  }
  placeCellsWhile([] { return true; });
  assert(placed == count && "an instruction was lost");
}

} // namespace

void interleaveStreams(TimedProgram &timed, Receives receives, Cells cells) {
  for (int rank = 0; rank < timed.program.shape.ranks; ++rank)
    interleave(timed.program.ranks[rank], timed.times[rank], receives, cells);
}

} // namespace schedc
