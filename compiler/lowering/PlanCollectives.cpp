#include "compiler/lowering/PlanCollectives.h"

#include "llvm/ADT/DenseMap.h"

#include <queue>

namespace schedc {
namespace {

class RowPlanner {
public:
  RowPlanner(llvm::ArrayRef<Step> row, Collectives wanted, int mostGathered)
      : row(row), wanted(wanted), mostGathered(mostGathered), nextUse(row.size(), none),
        isLastGradient(row.size()) {
    for (int step = static_cast<int>(row.size()) - 1; step >= 0; --step) {
      const Action action = row[step].action;
      if (!computes(action.pass))
        continue;
      Uses &uses = usesOf[action.stage];
      nextUse[step] = std::exchange(uses.first, step);
      if (givesWeightGradient(action.pass) && !std::exchange(uses.hasGradient, true))
        isLastGradient[step] = true;
    }
  }

  std::vector<PlacedCollective> plan(Cells cells) && {
    if (wanted.shard)
      for (const auto &[stage, uses] : usesOf)
        waiting.push(uses.first);
    gatherSoonest();

    int settled = 0;
    for (position = 1; position <= std::ssize(row); ++position) {
      if (row[position - 1].joinsNext && cells == Cells::Whole)
        continue;
      for (; settled < position; ++settled)
        if (computes(row[settled].action.pass))
          settle(settled);
      gatherSoonest();
    }
    return std::move(placed);
  }

private:
  struct Uses {
    int first = none;
    bool hasGradient = false;
  };

  void add(Op op, int cause) {
    const Step &step = row[cause];
    placed.push_back(
        {position, {op, {{step.action.stage, Pass::Forward, 0}, step.offset, step.phase}}});
  }

  /// Deals with the stage of a step that has just run.
  void settle(int step) {
    if (wanted.reduce && isLastGradient[step])
      add(Op::Reduce, step);
    const int next = nextUse[step];
    const bool isOvertaken = !waiting.empty() && waiting.top() < next;
    if (!wanted.shard || (next != none && !isOvertaken))
      return;
    add(Op::Release, step);
    --gathered;
    if (next != none)
      waiting.push(next);
  }

  void gatherSoonest() {
    for (; gathered < mostGathered && !waiting.empty(); ++gathered, waiting.pop())
      add(Op::Gather, waiting.top());
  }

  llvm::ArrayRef<Step> row;
  Collectives wanted;
  int mostGathered;
  /// For each step that computes, the next one of its stage.
  std::vector<int> nextUse;
  std::vector<bool> isLastGradient;
  llvm::SmallDenseMap<int, Uses, 16> usesOf;
  /// The next use of each stage that is not gathered.
  std::priority_queue<int, std::vector<int>, std::greater<>> waiting;
  int gathered = 0;
  int position = 0;
  std::vector<PlacedCollective> placed;
};

} // namespace

CollectivePlan planCollectives(const Schedule &schedule, Collectives wanted, int gatheredStages,
                               Cells cells) {
  CollectivePlan plan;
  for (int rank = 0; rank < schedule.shape.ranks && wanted != Collectives{}; ++rank)
    plan.ranks.push_back(RowPlanner(schedule.row(rank), wanted, gatheredStages).plan(cells));
  return plan;
}

} // namespace schedc
