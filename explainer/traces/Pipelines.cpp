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
                    "CUDA graph; Schedule1F1B shows only if gradients go back to every stage"));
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

/// Without the forwards at their end, which are an evaluation's.
llvm::ArrayRef<RecordedCell> upToLastBackward(llvm::ArrayRef<RecordedCell> cells) {
  while (!cells.empty() && !isBackward(cells.back()))
    cells = cells.drop_back();
  return cells;
}

/// Under Schedule1F1B, a stage ends a step with as many backwards as it began with forwards.
int warmUpOf(const RankRecord &record) {
  const llvm::ArrayRef<RecordedCell> training = upToLastBackward(record.cells);
  const auto cells = llvm::reverse(training);
  return static_cast<int>(llvm::find_if_not(cells, isBackward) - cells.begin());
}

/// Of the last step. Only between steps does the first stage hold no activation.
int microbatchesOf(const RankRecord &first) {
  int backwards = 0;
  int forwards = 0;
  const llvm::ArrayRef<RecordedCell> training = upToLastBackward(first.cells);
  for (const RecordedCell &cell : llvm::reverse(training)) {
    ++(isBackward(cell) ? backwards : forwards);
    if (forwards == backwards)
      return forwards;
  }
  refuseNoPipeline(first);
}

bool isInOrderOf1F1B(llvm::ArrayRef<RecordedCell> step, int warmUp) {
  int forwardsLeft = static_cast<int>(step.size()) / 2;
  int inFlight = 0;
  for (const RecordedCell &cell : step) {
    if (isBackward(cell) != (forwardsLeft == 0 || inFlight == warmUp))
      return false;
    forwardsLeft -= isBackward(cell) ? 0 : 1;
    inFlight += isBackward(cell) ? -1 : 1;
  }
  return true;
}

/// Between whole steps there may be evaluations, and the passes by which stages learn their shapes.
/// Those cells all become forwards of microbatch 0, which show where a step ends but make none.
void numberCellsOf1F1B(Records records) {
  const RankRecord &first = *std::ranges::max_element(records, {}, warmUpOf);
  const int stages = warmUpOf(first);
  const size_t cellsInStep = size_t{2} * microbatchesOf(first);
  for (RankRecord &record : records) {
    const int warmUp = warmUpOf(record);
    const int stage = stages - warmUp;
    // From the end, since the start of a step may be hard to tell from what comes before it.
    for (llvm::MutableArrayRef<RecordedCell> earlier = record.cells; !earlier.empty();) {
      if (earlier.size() < cellsInStep ||
          !isInOrderOf1F1B(earlier.take_back(cellsInStep), warmUp)) {
        actionOf(earlier.back()) = {stage, Pass::Forward, 0};
        earlier = earlier.drop_back();
        continue;
      }
      int forwards = 0;
      int backwards = 0;
      for (RecordedCell &cell : earlier.take_back(cellsInStep))
        actionOf(cell) = {stage, actionOf(cell).pass, isBackward(cell) ? backwards++ : forwards++};
      earlier = earlier.drop_back(cellsInStep);
    }
    if (llvm::none_of(record.cells, isBackward))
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
  const auto hasDeviceTimes = std::mem_fn(&RankRecord::hasDeviceTimes);
  if (const auto without = llvm::find_if_not(records, hasDeviceTimes);
      without != records.end() && llvm::any_of(records, hasDeviceTimes))
    abandon(
        Diagnostic{Code::Mismatch, quote(without->path) + " has no kernels, but other traces do"}
            .note("record every rank with ProfilerActivity.CUDA"));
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
