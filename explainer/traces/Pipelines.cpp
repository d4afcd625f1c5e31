#include "explainer/traces/Pipelines.h"

#include "llvm/ADT/STLExtras.h"

#include <ranges>

namespace schedc {
namespace {

using Records = llvm::MutableArrayRef<RankRecord>;

[[noreturn]] void refuseNoPipeline(const RankRecord &record) {
  abandon(Diagnostic{Code::Malformed, quote(record.path) + " shows no whole step of a pipeline"}
              .note("record the calls of schedule.step() with torch.profiler.profile(), on every "
                    "rank, with the CPU's activity on")
              .note("the schedule may be torch.distributed.pipelining's or schedc's, outside a "
                    "CUDA graph"));
}

/// The ranks that are absent from the smallest process group that holds all those given.
std::vector<int> absentRanks(Records records) {
  std::set<int> given;
  for (const RankRecord &record : records)
    given.insert(record.rank);
  std::vector<int> fewest;
  for (const std::vector<int> &group : records.front().groups) {
    std::vector<int> absent;
    llvm::copy_if(group, std::back_inserter(absent),
                  [&](int rank) { return !given.contains(rank); });
    if (absent.size() + given.size() == group.size() && !absent.empty() &&
        (fewest.empty() || absent.size() < fewest.size()))
      fewest = std::move(absent);
  }
  return fewest;
}

[[noreturn]] void refuseMissingRank(Records records, const std::string &evidence) {
  constexpr size_t mostNamed = 8;
  const std::vector<int> absent = absentRanks(records);
  std::string message = "a rank's trace is missing";
  if (absent.size() == 1)
    message = text("the trace of rank {0} is missing", absent.front());
  else if (!absent.empty() && absent.size() <= mostNamed)
    message =
        text("the traces of ranks {0} are missing", llvm::make_range(absent.begin(), absent.end()));
  abandon(Diagnostic{Code::Malformed,
                     text("{0}: {1}", message, evidence),
                     {},
                     absent.size() == 1 ? std::optional(absent.front()) : std::nullopt}
              .note("record every rank of one pipeline, or of the whole job, each into a file of "
                    "its own, and name all the files or their folder"));
}

Action &actionOf(RecordedCell &cell) { return cell.actions.front(); }
bool isBackward(const RecordedCell &cell) { return cell.actions.front().pass == Pass::Backward; }

/// Under Schedule1F1B, a stage ends a step with as many backwards as it began with forwards.
int warmUpOf(const RankRecord &record) {
  const auto backwards = llvm::reverse(record.cells);
  return static_cast<int>(llvm::find_if_not(backwards, isBackward) - backwards.begin());
}

/// Of the last step. Only between steps does the first stage hold no activation.
int microbatchesOf(const RankRecord &first) {
  int backwards = 0;
  int forwards = 0;
  for (const RecordedCell &cell : llvm::reverse(first.cells)) {
    ++(isBackward(cell) ? backwards : forwards);
    if (forwards == backwards)
      return forwards;
  }
  refuseNoPipeline(first);
}

/// Numbers the cells of `step`, or returns false if they are not in the order of 1F1B.
bool numberStep(llvm::MutableArrayRef<RecordedCell> step, int stage, int warmUp) {
  const int microbatches = static_cast<int>(step.size()) / 2;
  int forwards = 0;
  int backwards = 0;
  for (RecordedCell &cell : step) {
    if (isBackward(cell) != (forwards == microbatches || forwards - backwards == warmUp))
      return false;
    actionOf(cell).stage = stage;
    actionOf(cell).microbatch = isBackward(cell) ? backwards++ : forwards++;
  }
  return true;
}

/// Works back from the trace's end, since its start may hold a part of a step, or the transfers by
/// which stages learn their shapes.
void numberCellsOf1F1B(Records records) {
  for (RankRecord &record : records)
    while (!isBackward(record.cells.back()))
      record.cells.pop_back();
  const RankRecord &first = *llvm::find_if(records, std::mem_fn(&RankRecord::isFirstStage));
  const int stages = warmUpOf(first);
  const size_t cellsInStep = size_t{2} * microbatchesOf(first);
  for (RankRecord &record : records) {
    const int warmUp = warmUpOf(record);
    llvm::MutableArrayRef<RecordedCell> earlier = record.cells;
    while (warmUp <= stages && earlier.size() >= cellsInStep &&
           numberStep(earlier.take_back(cellsInStep), stages - warmUp, warmUp))
      earlier = earlier.drop_back(cellsInStep);
    record.cells.erase(record.cells.begin(), record.cells.begin() + std::ssize(earlier));
    if (record.cells.empty())
      refuseNoPipeline(record);
  }
}

/// ScheduleGPipe's stages are in the order of their process group. That is the group with one first
/// stage and one last, and with the most of the given ranks and the fewest others.
void numberStagesOfGPipe(Records records) {
  std::map<int, const RankRecord *> byRank;
  for (const RankRecord &record : records)
    byRank[record.rank] = &record;
  const auto given = llvm::make_first_range(byRank);
  const std::vector<std::vector<int>> allGiven = {{given.begin(), given.end()}};
  for (RankRecord &record : records) {
    const std::vector<int> *best = nullptr;
    std::pair<int, int64_t> bestFit;
    for (const std::vector<int> &group : record.groups.empty() ? allGiven : record.groups) {
      int members = 0;
      int firsts = 0;
      int lasts = 0;
      for (const int rank : group) {
        if (const auto member = byRank.find(rank); member != byRank.end()) {
          ++members;
          firsts += member->second->isFirstStage ? 1 : 0;
          lasts += member->second->isLastStage ? 1 : 0;
        }
      }
      const std::pair fit(members, -std::ssize(group));
      if (firsts == 1 && lasts == 1 && llvm::is_contained(group, record.rank) && fit > bestFit)
        std::tie(best, bestFit) = std::pair(&group, fit);
    }
    if (!best)
      refuseMissingRank(records, text("rank {0}'s pipeline lacks an end", record.rank));
    const auto stage = static_cast<int>(llvm::find(*best, record.rank) - best->begin());
    for (RecordedCell &cell : record.cells)
      actionOf(cell).stage = stage;
  }
}

void numberCells(Records records) {
  const auto lacks = [](const RankRecord &record) {
    const Action action = record.cells.front().actions.front();
    return std::pair(action.stage == none, action.microbatch == none);
  };
  for (const RankRecord &record : records)
    if (lacks(record) != lacks(records.front()))
      abandon({Code::Mismatch, text("{0} and {1} are not of one run: their schedules differ",
                                    quote(records.front().path), quote(record.path))});
  const auto [lacksStages, lacksMicrobatches] = lacks(records.front());
  if (!lacksStages)
    return;
  if (llvm::none_of(records, std::mem_fn(&RankRecord::isFirstStage)))
    refuseMissingRank(records, "no trace shows the first stage");
  if (llvm::none_of(records, std::mem_fn(&RankRecord::isLastStage)))
    refuseMissingRank(records, "no trace shows the last stage");
  lacksMicrobatches ? numberCellsOf1F1B(records) : numberStagesOfGPipe(records);
}

void checkAllStagesRun(Records records) {
  std::set<int> running;
  int last = 0;
  for (const RankRecord &record : records) {
    for (const RecordedCell &cell : record.cells)
      running.insert(cell.actions.front().stage);
    for (const auto &[from, to] : record.edges)
      last = std::max(last, to);
  }
  for (int stage = 0; stage <= std::max(last, *running.rbegin()); ++stage)
    if (!running.contains(stage))
      refuseMissingRank(records, text("no trace shows stage {0}", stage));
}

/// The same for a rank and its peers in other pipelines, and for no two ranks of one pipeline.
std::pair<int, int> lowestActionOf(const RankRecord &record) {
  return std::ranges::min(record.cells | std::views::transform([](const RecordedCell &cell) {
                            return std::pair(int{cell.actions.front().stage},
                                             cell.actions.front().microbatch);
                          }));
}

} // namespace

std::vector<RecordedPipeline> pipelinesOf(std::vector<RankRecord> records) {
  std::ranges::stable_sort(records, {}, &RankRecord::rank);
  for (const RankRecord &record : records)
    if (record.cells.empty())
      refuseNoPipeline(record);
  if (const auto twin = std::ranges::adjacent_find(records, {}, &RankRecord::rank);
      twin != records.end())
    abandon(Diagnostic{Code::Usage, text("{0} and {1} are both traces of rank {2}",
                                         quote(twin->path), quote(twin[1].path), twin->rank)}
                .note("name one trace for each rank, all of the same steps"));
  numberCells(records);
  checkAllStagesRun(records);

  // On any mesh, the n-th pipeline has the n-th of the ranks that do the same.
  std::map<std::pair<int, int>, std::vector<RankRecord *>> peers;
  for (RankRecord &record : records)
    peers[lowestActionOf(record)].push_back(&record);
  const auto &[lowest, leaders] = *peers.begin();
  for (const auto &[action, ranks] : peers)
    if (ranks.size() != leaders.size())
      refuseMissingRank(records,
                        text("stage {0} is in {1}, but stage {2} is in {3}", lowest.first,
                             counted(std::ssize(leaders), "trace"), action.first, ranks.size()));
  std::vector<RecordedPipeline> pipelines(leaders.size());
  for (const auto &[action, ranks] : peers)
    for (const auto &[pipeline, record] : llvm::zip(pipelines, ranks))
      pipeline.push_back(std::move(*record));
  for (RecordedPipeline &pipeline : pipelines)
    std::ranges::sort(pipeline, {}, &RankRecord::rank);
  return pipelines;
}

} // namespace schedc
