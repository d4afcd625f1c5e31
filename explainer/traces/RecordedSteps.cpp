#include "explainer/traces/RecordedSteps.h"

#include "explainer/traces/AlignClocks.h"
#include "explainer/traces/RecoverSchedule.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

using Row = llvm::ArrayRef<RecordedCell>;

/// The "ProfilerStep#" under which `cell` was issued, if any.
const std::pair<StepMark, Interval> *markOf(const RankRecord &record, const RecordedCell &cell) {
  const auto after = std::ranges::upper_bound(
      record.marks, cell.window.start, {}, [](const auto &mark) { return mark.first.time.start; });
  return after == record.marks.begin() ? nullptr : &*std::prev(after);
}

bool hasBackward(Row cells) {
  return llvm::any_of(cells, [](const RecordedCell &cell) {
    return cell.actions.back().verb().flow == Flow::Backward;
  });
}

bool runsAutograd(const RecordedRows &rows) {
  return std::ranges::any_of(rows, [](llvm::ArrayRef<RecordedCell> row) {
    return std::ranges::any_of(row, &RecordedCell::runsAutograd);
  });
}

/// A step ends where an action comes again. Those of forwards alone count only if all are such.
std::map<StepKey, Row> stepsOfRank(const RankRecord &record, bool usesMarks) {
  std::vector<Row> steps;
  std::set<std::array<int, 3>> seen;
  for (const RecordedCell &cell : record.cells) {
    const Action action = cell.actions.front();
    const std::array name = {int{action.stage}, roleOf(action.pass), action.microbatch};
    if (steps.empty() || (seen.contains(name) && !steps.back().back().joinsNext)) {
      steps.emplace_back(&cell, &cell);
      seen.clear();
    }
    seen.insert(name);
    steps.back() = {steps.back().begin(), &cell + 1};
  }
  if (hasBackward(record.cells))
    llvm::erase_if(steps, std::not_fn(hasBackward));
  std::map<StepKey, Row> byKey;
  std::map<int, int> later;
  for (const Row step : llvm::reverse(steps)) {
    const auto *mark = usesMarks ? markOf(record, step.front()) : nullptr;
    const int number = mark ? mark->first.number : none;
    byKey[{number, --later[number]}] = step;
  }
  return byKey;
}

llvm::Expected<SoundSchedule> scheduleOf(const RecordedPipeline &pipeline,
                                         const RecordedRows &rows) {
  std::set<std::pair<int, int>> edges;
  for (const RankRecord &record : pipeline)
    edges.insert(record.edges.begin(), record.edges.end());
  std::vector<std::vector<Step>> steps(rows.size());
  for (const auto &[row, cells] : llvm::zip(steps, rows)) {
    for (const RecordedCell &cell : cells) {
      for (const Action action : cell.actions)
        row.push_back({.action = action, .joinsNext = true});
      row.back().joinsNext = cell.joinsNext;
    }
  }
  return recoverSchedule(steps, edges);
}

/// Times one step on a common clock, and finds what delayed each cell.
class StepTimer {
public:
  StepTimer(const RecordedPipeline &pipeline, const RecordedRows &rows, SoundSchedule schedule)
      : pipeline(pipeline), rows(rows), schedule(std::move(schedule)),
        step{this->schedule->shape, {}} {}

  RecordedStep run() && {
    std::vector<double> offsets = clockOffsets(pipeline, rows, step.shape);
    std::vector<double> starts;
    for (const auto &[record, row, offset] : llvm::zip(pipeline, rows, offsets)) {
      shifts.push_back(record.origin - pipeline.front().origin - offset);
      starts.push_back(row.front().time.start + shifts.back());
    }
    const auto firstRank = static_cast<int>(std::ranges::min_element(starts) - starts.begin());
    const std::optional<double> start = startOf(firstRank);
    for (double &shift : shifts)
      shift -= std::min(start.value_or(Costs::unlimited), starts[firstRank]);

    placeCells();
    const Interval extent = step.extent();
    const ActionTable<double> endOf = endsOf(step);
    for (int rank = 0; rank < step.shape.ranks; ++rank)
      explainStarts(rank, extent.start, endOf);

    const auto last = std::ranges::max_element(
        step.rows, {}, [](const std::vector<TimedCell> &row) { return row.back().time.end; });
    const auto lastRank = static_cast<int>(last - step.rows.begin());
    const double end = std::max(extent.end, endOfMark(lastRank).value_or(0));
    step.outside = delaysOf(firstRank, {0, extent.start});
    step.outside += delaysOf(lastRank, {extent.end, end});
    for (int rank = 0; rank < step.shape.ranks; ++rank)
      step.otherWork.push_back(workBetweenCells(rank, end));
    step.usual = medianByKind(step, [](const TimedCell &cell) { return cell.busy(); });
    return {std::move(schedule), std::move(step), std::move(offsets), start.has_value()};
  }

private:
  struct Sending {
    int rank = none;
    double postedAt = 0;
    /// When that rank's next cell starts.
    double busyAgainAt = Costs::unlimited;
  };

  /// The start of the step's "ProfilerStep#", unless an earlier step has that. Then it is when the
  /// step before ended.
  std::optional<double> startOf(int firstRank) const {
    const RankRecord &record = pipeline[firstRank];
    const RecordedCell *cell = &rows[firstRank].front();
    const auto *mark = markOf(record, *cell);
    if (mark && (cell == record.cells.data() || markOf(record, *std::prev(cell)) != mark))
      return mark->second.start + shifts[firstRank];
    std::optional<double> previousEnd;
    for (const auto &[own, row, shift] : llvm::zip(pipeline, rows, shifts))
      if (row.begin() != own.cells.data())
        previousEnd =
            std::max(previousEnd, std::optional(std::prev(row.begin())->time.end + shift));
    return previousEnd;
  }

  /// Nothing if a later step has the same "ProfilerStep#".
  std::optional<double> endOfMark(int rank) const {
    const RankRecord &record = pipeline[rank];
    const auto *mark = markOf(record, rows[rank].back());
    const RecordedCell *next = rows[rank].end();
    if (!mark || (next != Row(record.cells).end() && markOf(record, *next) == mark))
      return std::nullopt;
    return mark->second.end + shifts[rank];
  }

  Delays delaysOf(int rank, Interval time) const {
    return delaysBetween(pipeline[rank].waits,
                         {time.start - shifts[rank], time.end - shifts[rank]});
  }

  void placeCells() {
    for (int rank = 0; rank < step.shape.ranks; ++rank) {
      std::vector<TimedCell> &row = step.rows.emplace_back();
      const double shift = shifts[rank];
      for (const RecordedCell &cell : rows[rank]) {
        if (cell.actions.front().verb().lane != Lane::Compute)
          continue;
        TimedCell timed{.actions = cell.actions,
                        .gives = {},
                        .time = {cell.time.start + shift, cell.time.end + shift},
                        .within = cell.within};
        const bool isLast = &cell == &rows[rank].back();
        const Sending sending = {rank, cell.sentAt + shift,
                                 isLast ? Costs::unlimited : std::next(&cell)->time.start + shift};
        forEachGiven(rows[rank], cell, [&](Action action) {
          timed.gives.push_back(action);
          sendings[action] = sending;
        });
        row.push_back(std::move(timed));
      }
    }
  }

  void explainStarts(int rank, double firstStart, const ActionTable<double> &endOf) {
    double free = firstStart;
    std::vector<TimedCell> &row = step.rows[rank];
    for (TimedCell &cell : row) {
      double ready = std::max(free, inputsMadeAt(step.shape, cell, endOf));
      // A cell with no kernel, such as the first stage's I, ends when it could have run.
      if (cell.time.length() == 0 && &cell != &row.back()) {
        const double time =
            std::min(std::max(ready, cell.time.start), std::next(&cell)->time.start);
        cell.time = {time, time};
      }
      // Until a tensor is sent, the receiver's wait is caused by whatever holds up the sender.
      const auto awaitSending = [&](Message message) {
        const Sending &sending = std::as_const(sendings)[message.producer];
        const double until = std::min({sending.postedAt, sending.busyAgainAt, cell.time.start});
        cell.before += delaysOf(sending.rank, {ready, until});
        ready = std::max(ready, until);
      };
      for (const Action action : cell.actions)
        step.shape.forEachReceived(action, awaitSending);
      cell.before += delaysOf(rank, {ready, cell.time.start});
      free = cell.time.end;
    }
  }

  double workBetweenCells(int rank, double end) const {
    double work = 0;
    double free = 0;
    for (const TimedCell &cell : step.rows[rank]) {
      work += delaysOf(rank, {free, cell.time.start}).work;
      free = cell.time.end;
    }
    return work + delaysOf(rank, {free, end}).work;
  }

  const RecordedPipeline &pipeline;
  const RecordedRows &rows;
  SoundSchedule schedule;
  TimedStep step;
  /// What turns each rank's times into the step's.
  std::vector<double> shifts;
  ActionTable<Sending> sendings{step.shape, {}};
};

} // namespace

std::map<StepKey, RecordedStep> stepsOf(const RecordedPipeline &pipeline) {
  const bool usesMarks =
      llvm::none_of(pipeline, [](const RankRecord &record) { return record.marks.empty(); });
  std::map<StepKey, RecordedRows> candidates;
  for (const RankRecord &record : pipeline)
    for (const auto &[key, cells] : stepsOfRank(record, usesMarks))
      candidates[key].push_back(cells);

  // PyTorch labels the backwards of an evaluation too, although they do nothing.
  const bool someTrain = llvm::any_of(llvm::make_second_range(candidates), runsAutograd);
  std::map<StepKey, RecordedStep> steps;
  Diagnostic failure{Code::Mismatch, "no step is in the traces of all ranks"};
  for (const auto &[key, rows] : candidates) {
    if (rows.size() != pipeline.size() || (someTrain && !runsAutograd(rows)))
      continue;
    llvm::Expected<SoundSchedule> schedule = scheduleOf(pipeline, rows);
    if (!schedule) {
      failure = diagnosticOf(schedule.takeError());
      failure.message.insert(0, "the traces hold no whole step: ");
      continue;
    }
    steps.emplace(key, StepTimer(pipeline, rows, std::move(*schedule)).run());
  }
  if (steps.empty())
    abandon(std::move(failure).note(
        "record the same steps on every rank of one run, from the start of one to the end of one"));
  return steps;
}

} // namespace schedc
