#include "compiler/lowering/InsertCollectives.h"

#include "llvm/ADT/STLExtras.h"

#include <queue>

namespace schedc {
namespace {

/// For each compute instruction, the next one of its stage; and for each stage, its first compute
/// and its last weight gradient. Stages are global, so one Uses serves all ranks in turn.
struct Uses {
  explicit Uses(int stages) : first(stages, none), lastGradient(stages, none) {}

  void scan(llvm::ArrayRef<Instruction> list) {
    next.assign(list.size(), none);
    for (int at = static_cast<int>(list.size()) - 1; at >= 0; --at) {
      if (list[at].op != Op::Compute)
        continue;
      const Action action = list[at].action();
      next[at] = std::exchange(first[action.stage], at);
      if (givesWeightGradient(action.pass) && lastGradient[action.stage] == none)
        lastGradient[action.stage] = at;
    }
  }

  std::vector<int> next;
  std::vector<int> first;
  std::vector<int> lastGradient;
};

/// A new instruction, and how many of the old ones go before it.
struct Insertion {
  int position;
  Instruction instruction;
};

class RankPlanner {
public:
  RankPlanner(llvm::ArrayRef<Instruction> list, const Uses &uses, Collectives wanted,
              int mostGathered)
      : list(list), uses(uses), wanted(wanted), mostGathered(mostGathered) {}

  std::vector<Insertion> plan(llvm::ArrayRef<int> stages) && {
    if (wanted.shard)
      for (const int stage : stages)
        waiting.push(uses.first[stage]);
    gatherSoonest();

    int settled = 0;
    for (position = 1; position <= std::ssize(list); ++position) {
      if (list[position - 1].step.joinsNext || sendFollows())
        continue;
      for (; settled < position; ++settled)
        if (list[settled].op == Op::Compute)
          settle(settled);
      gatherSoonest();
    }
    return std::move(insertions);
  }

private:
  /// Whether a send stands between here and the next cell.
  bool sendFollows() {
    nextNonReceive = std::max(nextNonReceive, position);
    while (nextNonReceive < std::ssize(list) && list[nextNonReceive].op == Op::Receive)
      ++nextNonReceive;
    return nextNonReceive < std::ssize(list) && list[nextNonReceive].op == Op::Send;
  }

  void add(Op op, int cause) {
    const Step &step = list[cause].step;
    insertions.push_back(
        {position, {op, {{step.action.stage, Pass::Forward, 0}, step.offset, step.phase}}});
  }

  /// Deals with the stage of a compute instruction that has just run.
  void settle(int at) {
    if (wanted.reduce && uses.lastGradient[list[at].action().stage] == at)
      add(Op::Reduce, at);
    const int nextUse = uses.next[at];
    const bool isOvertaken = !waiting.empty() && waiting.top() < nextUse;
    if (!wanted.shard || (nextUse != none && !isOvertaken))
      return;
    add(Op::Release, at);
    --gathered;
    if (nextUse != none)
      waiting.push(nextUse);
  }

  void gatherSoonest() {
    for (; gathered < mostGathered && !waiting.empty(); ++gathered, waiting.pop())
      add(Op::Gather, waiting.top());
  }

  llvm::ArrayRef<Instruction> list;
  const Uses &uses;
  Collectives wanted;
  int mostGathered;
  /// The next use of each stage that is not gathered.
  std::priority_queue<int, std::vector<int>, std::greater<>> waiting;
  int gathered = 0;
  int position = 0;
  int nextNonReceive = 0;
  std::vector<Insertion> insertions;
};

/// In place, from the back. A new instruction takes no time.
void apply(llvm::ArrayRef<Insertion> insertions, std::vector<Instruction> &list,
           std::vector<Interval> &times) {
  auto end = std::ssize(list);
  auto shift = std::ssize(insertions);
  list.resize(end + shift);
  times.resize(end + shift);
  for (const auto &[position, instruction] : llvm::reverse(insertions)) {
    std::move_backward(list.begin() + position, list.begin() + end, list.begin() + end + shift);
    std::move_backward(times.begin() + position, times.begin() + end, times.begin() + end + shift);
    end = position;
    --shift;
    const double now = position == 0 ? 0 : times[position - 1].end;
    list[position + shift] = instruction;
    times[position + shift] = {now, now};
  }
}

} // namespace

void insertCollectives(TimedProgram &timed, Collectives wanted, int gatheredStages) {
  if (!wanted.reduce && !wanted.shard)
    return;
  const Shape &shape = timed.program.shape;
  const std::vector<std::vector<int>> stagesOf = shape.stagesByRank();
  Uses uses(shape.stages());
  for (int rank = 0; rank < shape.ranks; ++rank) {
    std::vector<Instruction> &list = timed.program.ranks[rank].instructions;
    uses.scan(list);
    apply(RankPlanner(list, uses, wanted, gatheredStages).plan(stagesOf[rank]), list,
          timed.times[rank]);
  }
}

} // namespace schedc
