#include "tuner/Starts.h"

#include "compiler/formats/TorchHazards.h"
#include "dsl/Library.h"
#include "dsl/Load.h"
#include "dsl/Parse.h"
#include "tuner/search/Eviction.h"
#include "tuner/search/Sweeper.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// Nothing if the entry places its stages otherwise, or does not take this shape.
std::optional<Source> atShape(const dsl::LibraryEntry &entry, const Shape &shape) {
  dsl::Arguments arguments{shape.ranks, shape.microbatches, shape.stages() / shape.ranks};
  const SourcePtr file = entry.file();
  const std::optional<Placement> placement = llvm::cantFail(dsl::parse(file)).placement;
  if (placement ? llvm::expectedToOptional(dsl::shapeFor(arguments, placement)) != shape
                : shape.copies.empty() && shape.slices == 1)
    return std::nullopt;
  Warnings ignored;
  std::optional<Source> source = llvm::expectedToOptional(readSource(file, arguments, ignored));
  return source && source->shape() == shape ? source : std::nullopt;
}

bool usesAllowedVerbs(const SoundSchedule &schedule, const TuningProblem &problem) {
  return !schedule.isInference() && (problem.mayOffload || !schedule.uses(Pass::Offload)) &&
         (problem.mayRecompute || !schedule.uses(Pass::Recompute));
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

/// The serial schedule with the evictions that `limit` calls for. Nothing if that does not fit.
/// It abandons.
std::optional<Solution> serialWithin(TuningProblem problem, double limit, const Solution &serial) {
  problem.memoryLimit = limit;
  const search::ActionGraph graph(problem);
  search::SearchSpace space(graph);
  const search::SearchSpace wide = space.widened();
  space.reserve(buffersOf(serial, problem.costs));
  const search::Draft plain = search::draftOf(*serial.source.schedule());
  const search::Sweeper timed(wide, plain);
  if (timed.value() == Costs::unlimited)
    return std::nullopt;
  search::Policy policy;
  policy[search::Trait::Tolerance] = 1; // Offloading leaves no checkpoint behind.
  const std::optional<search::Draft> draft =
      withEvictions(space, plain, timed.plainTimes(), policy);
  if (!draft)
    return std::nullopt;
  Solution solution = orAbandon(judge(search::scheduleOf(*draft, problem.shape), problem));
  return solution.fits ? std::optional(std::move(solution)) : std::nullopt;
}

Solution serialSolution(const TuningProblem &problem) {
  return orAbandon(
      judge(search::scheduleOf(search::serialDraft(problem.shape), problem.shape), problem));
}

} // namespace

std::vector<NamedSource> libraryFor(const TuningProblem &problem) {
  std::vector<NamedSource> sources;
  for (const dsl::LibraryEntry &entry : dsl::library())
    if (std::optional<Source> source = atShape(entry, problem.shape))
      if (usesAllowedVerbs(source->schedule(), problem))
        sources.push_back({entry.name, std::move(*source)});
  return sources;
}

/// Bisects. Peaks take few values, so it also asks each time whether anything lower fits at all.
llvm::Expected<Solution> leanestSolution(const TuningProblem &problem) {
  return attempt([&] {
    constexpr double justBelow = 1 - 1e-9;
    const Solution serial = serialSolution(problem);
    Solution leanest = serial;
    const auto fitsIn = [&](double limit) {
      std::optional<Solution> leaner = serialWithin(problem, limit, serial);
      if (leaner)
        leanest = std::move(*leaner);
      return leaner.has_value();
    };
    double tooLittle = 0;
    while ((problem.mayOffload || problem.mayRecompute) && leanest.figures.peakMemory() > 0 &&
           fitsIn(justBelow * leanest.figures.peakMemory()))
      if (const double middle = (tooLittle + leanest.figures.peakMemory()) / 2; !fitsIn(middle))
        tooLittle = middle;
    leanest.fits = problem.isWithinLimits(leanest.figures);
    return leanest;
  });
}

llvm::Expected<std::vector<Solution>> startsFor(const TuningProblem &problem,
                                                const TuningOptions &options) {
  std::vector<Source> sources;
  for (const Source &start : options.starts)
    if (start.shape() == problem.shape && usesAllowedVerbs(start.schedule(), problem))
      sources.emplace_back(start.schedule()); // Without any transfers that it writes out.
  if (options.triesLibrary)
    for (NamedSource &entry : libraryFor(problem))
      sources.push_back(std::move(entry.source));
  if (problem.keepsOrder || problem.costs.areMicrobatchesAlike())
    std::erase_if(sources, [&](const Source &source) {
      return problem.shape.copies.empty() && checkLastStageOrder(source.schedule());
    });

  return attempt([&] {
    std::vector<Solution> solutions;
    for (Source &source : sources) {
      if (problem.wholeBackward)
        source = withWholeBackwards(*source.schedule());
      solutions.push_back(orAbandon(judge(std::move(source), problem)));
    }
    Solution serial = serialSolution(problem);
    if (!serial.fits && problem.mayEvict()) {
      std::optional<Solution> evicting = serialWithin(problem, problem.memoryLimit, serial);
      serial = evicting ? std::move(*evicting) : orAbandon(leanestSolution(problem));
    }
    solutions.push_back(std::move(serial));
    return solutions;
  });
}

} // namespace schedc
