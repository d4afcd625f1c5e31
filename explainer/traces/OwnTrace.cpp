#include "explainer/traces/OwnTrace.h"

#include "explainer/traces/RecoverSchedule.h"

namespace schedc {

RecordedStep stepOfOwnTrace(const Trace &trace) {
  const int ranks = std::ranges::max(trace.labels, {}, &Label::rank).rank + 1;
  const double origin = std::ranges::min(trace.labels, {}, [](const Label &label) {
                          return label.time.start;
                        }).time.start;
  Timeline timeline{{{}, std::vector<RankProgram>(ranks), {}}, ProgramTimes(ranks)};
  std::vector<std::vector<Step>> rows(ranks);
  std::set<std::pair<int, int>> edges;
  for (const auto &[time, parts, rank] : trace.labels) {
    if (rank == none)
      abandon({Code::Syntax, quote(trace.path) + " mixes schedc's events with torch.profiler's"});
    const Instruction &instruction = parts.front();
    std::vector<Instruction> &instructions = timeline.program.ranks[rank].instructions;
    const Interval own = {time.start - origin, time.end - origin};
    // The halves of an overlapped cell have the same time.
    std::vector<Step> &row = rows[rank];
    const bool followsLoneAction = !row.empty() && (row.size() == 1 || !row.end()[-2].joinsNext);
    if (followsLoneAction && instructions.back().canOverlapWith(instruction) &&
        timeline.times[rank].back() == own && own.length() > 0)
      instructions.back().step.joinsNext = row.back().joinsNext = true;
    if (instruction.op == Op::Compute)
      row.push_back(instruction.step);
    if (instruction.isTransfer())
      edges.emplace(instruction.message().earlierStage(), instruction.message().laterStage());
    instructions.push_back(instruction);
    timeline.times[rank].push_back(own);
  }

  llvm::Expected<SoundSchedule> schedule = recoverSchedule(rows, edges);
  if (!schedule) {
    Diagnostic failure = diagnosticOf(schedule.takeError());
    failure.message.insert(0, quote(trace.path) + " holds no whole step: ");
    abandon(std::move(failure));
  }
  const Shape &shape = timeline.program.shape = (*schedule)->shape;
  for (const Label &label : trace.labels)
    if (!shape.contains(label.parts.front().action()))
      abandon({Code::Malformed, text("{0} has {1}, but no action that it could belong to",
                                     quote(trace.path), label.parts.front().name())});
  return {std::move(*schedule), timedStepOf(timeline, /*isMeasured=*/!trace.isSimulated),
          std::vector<double>(ranks)};
}

} // namespace schedc
