#include "compiler/proof/WaitCycle.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Step `waiter` needs step `awaited`. It was reached through the wait at index `parent`.
struct StepWait {
  int waiter;
  int awaited;
  int parent;
};

class CycleSearch {
public:
  CycleSearch(const Schedule &schedule, const StepIndex &index, llvm::ArrayRef<int> heads)
      : schedule(schedule), index(index), heads(heads) {}

  std::vector<Wait> shortest() {
    // Some cycle passes through a head, so the heads come first. The other cells can only offer a
    // shorter one, which in a huge schedule is worth a bounded effort.
    std::vector<int> starts;
    for (int rank = 0; rank < schedule.shape.ranks; ++rank)
      if (heads[rank] < schedule.rowEnd(rank))
        starts.push_back(heads[rank]);
    searchFrom(headOnCycle(starts.front()));
    for (size_t next = 0; next < starts.size() && best.size() > 1 && work < mostWork; ++next) {
      const int start = starts[next];
      searchFrom(start);
      if (schedule.nextCell(start) < schedule.rowEnd(rankOf(start)))
        starts.push_back(schedule.nextCell(start));
    }
    return best;
  }

private:
  static constexpr int64_t mostWork = 100'000'000;

  int rankOf(int step) const { return schedule.shape.rankOf(schedule.steps[step].action); }

  /// Calls `visit` with each step that `step` needs and that never runs.
  template <typename Visit> void forEachUnmetNeed(int step, Visit visit) const {
    forEachNeed(schedule.shape, schedule.steps[step].action, index.isScheduled(), [&](Action need) {
      if (index[need] >= heads[schedule.shape.rankOf(need)])
        visit(index[need]);
    });
  }

  /// Every stuck rank waits for a stuck rank, so following the waits for long enough ends on a
  /// cycle.
  int headOnCycle(int head) const {
    for (int hop = 0; hop < schedule.shape.ranks; ++hop) {
      int awaited = none;
      for (int step = head; step < schedule.nextCell(head); ++step)
        forEachUnmetNeed(step, [&](int need) { awaited = need; });
      head = heads[rankOf(awaited)];
    }
    return head;
  }

  /// Breadth first. To wait for a cell is to wait for all before it in its row, so it is enough to
  /// remember how far along each row the search has come.
  void searchFrom(int start) {
    std::vector<StepWait> waits;
    llvm::SmallDenseMap<int, int> scanned;
    const auto scan = [&](int begin, int end, int parent) {
      work += 1 + std::max(end - begin, 0);
      for (int step = end - 1; step >= begin; --step)
        forEachUnmetNeed(step, [&](int need) { waits.push_back({step, need, parent}); });
    };
    scan(start, schedule.nextCell(start), none);

    int levelBegin = 0;
    for (size_t length = 1; levelBegin < std::ssize(waits); ++length) {
      const int levelEnd = static_cast<int>(waits.size());
      for (int position = levelBegin; position < levelEnd; ++position)
        if (waits[position].awaited >= start && rankOf(waits[position].awaited) == rankOf(start))
          return keep(waits, position);
      if (length + 1 == best.size())
        return;
      for (int position = levelBegin; position < levelEnd; ++position) {
        const int rank = rankOf(waits[position].awaited);
        const int end = schedule.nextCell(schedule.cellHolding(waits[position].awaited));
        int &reach = scanned.try_emplace(rank, heads[rank]).first->second;
        scan(reach, end, position);
        reach = std::max(reach, end);
      }
      levelBegin = levelEnd;
    }
  }

  void keep(llvm::ArrayRef<StepWait> waits, int last) {
    best.clear();
    for (int position = last; position != none; position = waits[position].parent)
      best.push_back({{Op::Compute, schedule.steps[waits[position].waiter]},
                      {Op::Compute, schedule.steps[waits[position].awaited]}});
    std::ranges::reverse(best);
  }

  const Schedule &schedule;
  const StepIndex &index;
  llvm::ArrayRef<int> heads;
  std::vector<Wait> best;
  int64_t work = 0;
};

/// Waits beyond this many are counted, not printed.
constexpr size_t mostWaitsShown = 128;

std::string headline(std::vector<int> ranks) {
  llvm::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  if (ranks.size() == 1)
    return text("deadlock on rank {0}", ranks.front());
  if (ranks.size() > mostWaitsShown)
    return text("deadlock between {0} ranks", ranks.size());
  return text("deadlock between ranks {0} and {1}",
              llvm::make_range(ranks.begin(), ranks.end() - 1), ranks.back());
}

Diagnostic walk(const Shape &shape, const Provenance &source, llvm::ArrayRef<Wait> cycle) {
  std::vector<int> ranks;
  for (const Wait &wait : cycle)
    ranks.push_back(shape.rankOf(wait.waiter.action()));
  const Instruction &first = cycle.front().waiter;
  Diagnostic result{Code::Deadlock, headline(ranks), source.locate(first.step), ranks.front(),
                    first.name()};

  for (size_t position = 0; position < std::min(cycle.size(), mostWaitsShown); ++position) {
    const auto &[waiter, awaited] = cycle[position];
    const std::string next = cycle[(position + 1) % cycle.size()].waiter.name();
    const int owner = shape.rankOf(awaited.action());
    result.notes.push_back(text("rank {0}: {1} waits for {2}", ranks[position],
                                source.describe(waiter.step, waiter.name()),
                                source.describe(awaited.step, awaited.name())) +
                           (awaited.name() == next
                                ? text(" on rank {0}", owner)
                                : text(", which rank {0} cannot finish before {1}", owner, next)));
  }
  if (cycle.size() > mostWaitsShown)
    result.notes.push_back(text("and so on, for {0} waits in all", cycle.size()));
  return result;
}

} // namespace

Diagnostic explainDeadlock(Schedule schedule, const StepIndex &index, llvm::ArrayRef<int> heads) {
  std::vector<Wait> cycle = CycleSearch(schedule, index, heads).shortest();
  Diagnostic result = walk(schedule.shape, schedule.provenance, cycle);
  const auto isWithinStage = [](const Wait &wait) {
    return wait.waiter.action().stage == wait.awaited.action().stage &&
           wait.waiter.action().verb().flow != Flow::None;
  };
  if (schedule.shape.slices > 1 && llvm::any_of(cycle, isWithinStage))
    result.notes.emplace_back("the slices of a sequence go forward in order and backward in "
                              "reverse, so its first B or I is that of its last slice");
  result.deadlock = std::make_shared<Deadlock>(Deadlock{std::move(schedule), std::move(cycle)});
  return result;
}

Diagnostic explainDeadlock(const Program &program, std::vector<Wait> cycle) {
  Diagnostic result = walk(program.shape, program.provenance, cycle);
  result.deadlock = std::make_shared<Deadlock>(Deadlock{program, std::move(cycle)});
  return result;
}

} // namespace schedc
