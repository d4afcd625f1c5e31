#include "compiler/proof/VerifySchedule.h"

#include "compiler/proof/WaitCycle.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace schedc {
namespace {

/// Fills `index`, and refuses an action that is on the wrong rank or is there twice.
llvm::Error indexSteps(const Schedule &schedule, StepIndex &index) {
  const Provenance &source = schedule.provenance;
  for (int rank = 0; rank < schedule.shape.ranks; ++rank) {
    for (int position = schedule.rowBegin(rank); position < schedule.rowEnd(rank); ++position) {
      const Step &step = schedule.steps[position];
      if (const int home = schedule.shape.rankOf(step.action); home != rank)
        return refuse(schedule.blame(
            Code::Malformed, rank, step,
            schedule.shape.holds(rank, step.action.stage)
                ? text("rank {0} runs {1}, but that microbatch goes through the copy on rank {2}",
                       rank, source.describe(step), home)
                : text("stage {0} is on two ranks: it lives on rank {1}, but rank {2} runs {3}",
                       step.action.stage, home, rank, source.describe(step))));
      int &entry = index[step.action];
      if (entry != none) {
        const Step &first = schedule.steps[entry];
        const char *what = first.action == step.action ? "an action" : "a backward";
        return refuse(schedule.blame(Code::Malformed, rank, step,
                                     text("rank {0} repeats {1}: it runs {2} and then {3}", rank,
                                          what, source.describe(first), source.describe(step))));
      }
      entry = position;
    }
  }
  return llvm::Error::success();
}

/// A missing action has no place of its own, so this points at its closest relative.
Diagnostic explainMissing(const Schedule &schedule, Action missing) {
  const int rank = schedule.shape.rankOf(missing);
  const Location top{schedule.provenance.file, 0};
  if (rank == none)
    return {Code::Malformed,
            text("no rank runs stage {0}: {1} is missing", missing.stage, missing.str()), top,
            std::nullopt, missing.str()};

  std::string message = text("rank {0} never runs {1}", rank, missing.str());
  if (missing.pass == Pass::Backward)
    message +=
        text(" (or {0} and {1})", missing.as(Pass::Input).str(), missing.as(Pass::Weight).str());
  const auto distance = [&](const Step &step) {
    return std::tuple(std::abs(step.action.stage - missing.stage),
                      std::abs(step.action.microbatch - missing.microbatch),
                      std::abs(roleOf(step.action.pass) - roleOf(missing.pass)));
  };
  const llvm::ArrayRef<Step> row = schedule.row(rank);
  if (row.empty())
    return {Code::Malformed, message + ": its row is empty", top, rank, missing.str()};
  const Step &closest = *std::ranges::min_element(row, {}, distance);
  return {Code::Malformed, message + ", though it runs " + schedule.provenance.describe(closest),
          schedule.provenance.locate(closest), rank, missing.str()};
}

/// Holds if what stands between `forward` and its backward is nothing, or one whole recipe's.
llvm::Error checkMiddle(const Schedule &schedule, const StepIndex &index, Action forward) {
  constexpr const char *rule = "between its F and its backward, a microbatch has nothing, or R, or "
                               "all of O, D and L";
  const auto stepOf = [&](char letter) { return index[forward.as(knownPass(letter))]; };
  const auto isScheduled = [&](char letter) { return stepOf(letter) != none; };
  const Step *chosen = nullptr;
  for (const std::string_view middle : recipeMiddles) {
    const auto *present = llvm::find_if(middle, isScheduled);
    if (present == middle.end())
      continue;
    const Step &step = schedule.steps[stepOf(*present)];
    const int rank = schedule.shape.rankOf(forward);
    if (chosen)
      return refuse(schedule
                        .blame(Code::Malformed, rank, step,
                               text("rank {0} runs both {1} and {2}", rank,
                                    schedule.provenance.describe(*chosen),
                                    schedule.provenance.describe(step)))
                        .note(rule));
    if (const auto *absent = llvm::find_if_not(middle, isScheduled); absent != middle.end())
      return refuse(explainMissing(schedule, forward.as(knownPass(*absent))).note(rule));
    chosen = &step;
  }
  return llvm::Error::success();
}

llvm::Error checkComplete(const Schedule &schedule, const StepIndex &index, bool inference,
                          bool hasMiddles) {
  for (int stage = 0; stage < schedule.shape.stages(); ++stage) {
    for (int microbatch = 0; microbatch < schedule.shape.microbatches; ++microbatch) {
      const Action forward{stage, Pass::Forward, microbatch};
      if (index[forward] == none)
        return refuse(explainMissing(schedule, forward));
      if (inference)
        continue;
      if (hasMiddles)
        if (llvm::Error error = checkMiddle(schedule, index, forward))
          return error;

      const int backward = index[forward.as(Pass::Backward)];
      const int weight = index[forward.as(Pass::Weight)];
      if (backward == none)
        return refuse(
            explainMissing(schedule, forward.as(weight == none ? Pass::Backward : Pass::Input)));
      const bool isSplit = schedule.steps[backward].action.pass == Pass::Input;
      if (isSplit && weight == none)
        return refuse(explainMissing(schedule, forward.as(Pass::Weight)));
      if (!isSplit && weight != none) {
        const int rank = schedule.shape.rankOf(forward);
        return refuse(schedule
                          .blame(Code::Malformed, rank, schedule.steps[weight],
                                 text("rank {0} repeats a weight gradient: {1} is part of {2}",
                                      rank, schedule.provenance.describe(schedule.steps[weight]),
                                      schedule.provenance.describe(schedule.steps[backward])))
                          .note("a backward is either one B, or one I and one W"));
      }
    }
  }
  return llvm::Error::success();
}

/// Runs every rank as far as it can go, and returns where each one stops. Running a cell never
/// disables another, so the order of the ranks does not matter.
std::vector<int> runUntilStuck(const Schedule &schedule, const StepIndex &index) {
  const Shape &shape = schedule.shape;
  std::vector<int> heads(schedule.rowStarts.begin(), schedule.rowStarts.end() - 1);
  // Each cell is examined once. Its rank then sleeps until the last of its needs is met.
  std::vector<int> unmet(shape.ranks);
  const auto countUnmetNeeds = [&](int rank) {
    if (heads[rank] == schedule.rowEnd(rank))
      return;
    int count = 0;
    for (const Step &step : schedule.cell(heads[rank]))
      forEachNeed(shape, step.action, index.isScheduled(),
                  [&](Action need) { count += index[need] >= heads[shape.rankOf(need)] ? 1 : 0; });
    unmet[rank] = count;
  };
  std::vector<int> awake(shape.ranks);
  std::iota(awake.begin(), awake.end(), 0);
  llvm::for_each(awake, countUnmetNeeds);

  const auto deliver = [&](Message message) {
    const int rank = shape.rankOf(message.consumer);
    if (unmet[rank] == 0 || !takes(schedule.cell(heads[rank]), message))
      return;
    if (--unmet[rank] == 0)
      awake.push_back(rank);
  };
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    while (unmet[rank] == 0 && heads[rank] < schedule.rowEnd(rank)) {
      for (const Step &step : schedule.cell(heads[rank]))
        shape.forEachSent(step.action, deliver);
      heads[rank] = schedule.nextCell(heads[rank]);
      countUnmetNeeds(rank);
    }
  }
  return heads;
}

} // namespace

llvm::Expected<SoundSchedule> verifySchedule(Schedule schedule) {
  StepIndex index(schedule.shape);
  if (llvm::Error error = indexSteps(schedule, index))
    return error;

  SoundSchedule::Passes passes;
  bool inference = true;
  bool hasMiddles = false;
  for (const Step &step : schedule.steps) {
    passes.set(static_cast<size_t>(step.action.pass));
    inference = inference && step.action.pass == Pass::Forward;
    hasMiddles = hasMiddles || needsVersion2(step.action.pass);
  }
  if (llvm::Error error = checkComplete(schedule, index, inference, hasMiddles))
    return error;

  const std::vector<int> heads = runUntilStuck(schedule, index);
  if (!std::equal(heads.begin(), heads.end(), schedule.rowStarts.begin() + 1))
    return refuse(explainDeadlock(std::move(schedule), index, heads));
  return SoundSchedule(std::move(schedule), std::move(index), passes);
}

} // namespace schedc
