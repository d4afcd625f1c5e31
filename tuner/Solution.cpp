#include "tuner/Solution.h"

#include "compiler/formats/WriteTorchCsv.h"
#include "dsl/Library.h"
#include "dsl/Load.h"
#include "dsl/Parse.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Nothing if the entry places its stages otherwise, or does not take this shape.
std::optional<Source> atShape(const dsl::LibraryEntry &entry, const Shape &shape) {
  const dsl::Arguments arguments{shape.ranks, shape.microbatches, shape.stages() / shape.ranks};
  const SourcePtr file = entry.file();
  const std::optional<Placement> placement = llvm::cantFail(dsl::parse(file)).placement;
  if (llvm::expectedToOptional(dsl::shapeFor(arguments, placement)) != shape)
    return std::nullopt;
  Warnings ignored;
  return llvm::expectedToOptional(readSource(file, arguments, ignored));
}

/// Each I becomes a B, and the W passes go. A B needs and gives what its I did, so this is sound.
Source withWholeBackwards(const Schedule &split) {
  Schedule whole;
  whole.shape = split.shape;
  whole.provenance = split.provenance;
  for (int rank = 0; rank < split.shape.ranks; ++rank) {
    for (Step step : split.row(rank)) {
      if (step.action.pass == Pass::Input)
        step.action.pass = Pass::Backward;
      if (step.action.pass != Pass::Weight)
        whole.steps.push_back(step);
    }
    whole.endRow();
  }
  return Source(llvm::cantFail(verifySchedule(std::move(whole))));
}

} // namespace

llvm::Expected<Solution> judge(Source source, const TuningProblem &problem) {
  llvm::Expected<Figures> figures = simulate(source, problem.costs);
  if (!figures)
    return figures.takeError();
  const double value = problem.valueOf(*figures);
  const bool fits = fitsWithin(figures->peakMemory(), problem.memoryLimit);
  return Solution{std::move(source), std::move(*figures), value, fits};
}

llvm::Expected<Solution> judge(Schedule schedule, const TuningProblem &problem) {
  llvm::Expected<SoundSchedule> sound = verifySchedule(std::move(schedule));
  if (!sound)
    return sound.takeError();
  return judge(Source(std::move(*sound)), problem);
}

Source serialSource(const Shape &shape) {
  Schedule schedule;
  schedule.shape = shape;
  for (const std::vector<int> &stages : shape.stagesByRank()) {
    for (int microbatch = 0; microbatch < shape.microbatches; ++microbatch) {
      for (const int stage : stages)
        schedule.steps.push_back({{stage, Pass::Forward, microbatch}});
      for (const int stage : llvm::reverse(stages))
        schedule.steps.push_back({{stage, Pass::Backward, microbatch}});
    }
    schedule.endRow();
  }
  return Source(llvm::cantFail(verifySchedule(std::move(schedule))));
}

llvm::Expected<std::vector<Solution>> knownSolutions(const TuningProblem &problem,
                                                     llvm::ArrayRef<Source> starts) {
  const Shape &shape = problem.shape;
  std::vector<Source> sources;
  for (const Source &start : starts)
    if (start.shape() == shape)
      sources.emplace_back(start.schedule()); // Without any transfers that it writes out.
  for (const dsl::LibraryEntry &entry : dsl::library())
    if (std::optional<Source> source = atShape(entry, shape))
      sources.push_back(std::move(*source));
  sources.push_back(serialSource(shape));

  std::vector<Solution> solutions;
  for (Source &source : sources) {
    if (llvm::errorToBool(checkRunsInTorch(source.schedule())))
      continue;
    if (problem.wholeBackward)
      source = withWholeBackwards(*source.schedule());
    llvm::Expected<Solution> solution = judge(std::move(source), problem);
    if (!solution)
      return solution.takeError();
    solutions.push_back(std::move(*solution));
  }
  return solutions;
}

} // namespace schedc
