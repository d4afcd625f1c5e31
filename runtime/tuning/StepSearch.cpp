#include "runtime/tuning/StepSearch.h"

#include "runtime/tuning/Orders.h"
#include "tuner/Starts.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {
namespace {

/// With no limit, so that the caller can see how much too large it is.
llvm::Expected<StepProgram> lowerStep(Source source, const Costs &costs, RuntimeLowering how) {
  how.memoryLimit = Costs::unlimited;
  llvm::Expected<ProvedProgram> program = lowerForRuntime(source, costs, how);
  if (!program)
    return program.takeError();
  return StepProgram{std::move(source), costs, std::move(*program)};
}

double peakOf(const ProvedProgram &program, const Costs &costs) {
  return std::ranges::max(program.memoryUnder(costs).peaks());
}

/// What `program` needs if every microbatch is as large as the largest, whose scale is 1.
double paddedPeakOf(const ProvedProgram &program, Costs costs) {
  costs.memoryScale = {};
  return peakOf(program, costs);
}

/// The tuner knows whole backwards only for all stages at once. For one, an I that does all the
/// work and retains nothing comes to the same.
Costs withWholeCosts(Costs costs, const std::vector<bool> &isWhole) {
  for (auto &&[number, stage] : llvm::enumerate(costs.stages)) {
    if (isWhole[number]) {
      stage.backwardInput = stage.backward;
      stage.backwardWeight = stage.retained = 0;
    }
  }
  return costs;
}

/// Lowering adds slots and gathered weights that the search cannot foresee exactly. If they pass
/// the limit, it searches again with that much less room. Gives nothing if no schedule fits.
llvm::Expected<std::optional<StepProgram>>
searchWithin(TuningProblem problem, const StepSearch &search, const std::vector<bool> &isWhole) {
  constexpr int attempts = 3;
  const double limit = search.lowering.memoryLimit;
  const Source start = withWholeStages(*search.usual.schedule(), isWhole);
  for (int attempt = 0; attempt < attempts; ++attempt) {
    llvm::Expected<Tuned> tuned = tuneStep(problem, search.options.seed, start);
    if (!tuned) {
      Diagnostic reason = diagnosticOf(tuned.takeError());
      if (reason.code == Code::Memory)
        break;
      return refuse(std::move(reason));
    }
    llvm::Expected<StepProgram> step = lowerStep(
        withWholeStages(*tuned->source.schedule(), isWhole), problem.costs, search.lowering);
    if (!step)
      return step.takeError();
    const double peak = peakOf(step->program, step->costs);
    if (fitsWithin(peak, limit))
      return std::move(*step);
    problem.memoryLimit =
        std::min(problem.memoryLimit, tuned->figures.peakMemory()) - (peak - limit);
  }
  return std::nullopt;
}

Diagnostic explainRefusal(const StepProgram &least, const TuningProblem &problem,
                          const CostModel &model,
                          llvm::ArrayRef<std::vector<MicrobatchSize>> sizes) {
  const std::vector<double> peaks = least.program.memoryUnder(least.costs).peaks();
  const auto rank = static_cast<int>(std::ranges::max_element(peaks) - peaks.begin());
  const MemoryCurve &curve = model.stages[problem.shape.stagesByRank()[rank].front()].activation;
  std::tuple<double, size_t, MicrobatchSize> largest;
  for (const std::vector<MicrobatchSize> &ofPipeline : sizes)
    for (const auto &[microbatch, size] : llvm::enumerate(ofPipeline))
      largest = std::max(largest, {curve.at(size), microbatch, size});
  const MicrobatchSize size = std::get<MicrobatchSize>(largest);

  Diagnostic refusal{Code::Memory,
                     text("this batch cannot fit: even with one microbatch at a time, rank {0} "
                          "needs {1} bytes, but the memory limit is {2}",
                          rank, number(std::ceil(peaks[rank])), number(problem.memoryLimit)),
                     {},
                     rank};
  refusal.notes.push_back(text("the largest is microbatch {0}{1}, with {2} of length {3}",
                               std::get<size_t>(largest),
                               sizes.size() > 1 ? " of this or a coupled pipeline" : "",
                               counted(size.rows, "row"), size.length));
  if (llvm::none_of(curve.samples(), [&](const Sample &sample) {
        return sample.size.rows >= size.rows && sample.size.length >= size.length;
      }))
    refusal.notes.emplace_back("none so large was measured, so that need may be overstated");
  if (!problem.mayRecompute && problem.shape.stages() > problem.shape.ranks)
    refusal.notes.emplace_back("it may fit if the tuning is allowed to recompute");
  refusal.notes.emplace_back("nothing has run, and the pipeline can take another batch");
  return refusal;
}

} // namespace

llvm::Expected<StepProgram> StepSearch::first(const std::vector<bool> &isWhole) const {
  if (lowering.memoryLimit == Costs::unlimited && !options.mayRecompute)
    return lowerStep(withWholeStages(*usual.schedule(), isWhole), given, lowering);
  // Nothing is known yet that could prove a limit on the host. Where both recipes are allowed, they
  // take turns, so that each is measured.
  const bool mayOffload =
      options.mayOffload && options.hostMemoryLimit.value_or(Costs::unlimited) == Costs::unlimited;
  const Source order = oneAtATime(usual->shape, [&](Action action) -> std::string {
    const bool isForward = action.pass == Pass::Forward;
    if (mayOffload && (!options.mayRecompute || action.microbatch % 2 == 1))
      return isForward ? "FOD" : "LIW";
    if (isForward)
      return "F";
    return options.mayRecompute ? "RIW" : "IW";
  });
  return lowerStep(withWholeStages(*order.schedule(), isWhole), given, lowering);
}

llvm::Expected<StepProgram> StepSearch::best(const CostModel &model,
                                             llvm::ArrayRef<std::vector<MicrobatchSize>> sizes,
                                             const std::vector<bool> &isWhole) const {
  const bool hasLimit = lowering.memoryLimit != Costs::unlimited;
  const Costs costs = model.costsFor(sizes, given);
  TuningProblem problem{.shape = usual->shape, .costs = withWholeCosts(costs, isWhole)};
  problem.memoryLimit = hasLimit ? lowering.memoryLimit : paddedPeakOf(usual, costs);
  problem.wholeBackward = !llvm::is_contained(isWhole, false);
  problem.mayOffload = options.mayOffload;
  problem.mayRecompute = options.mayRecompute;
  problem.hostMemoryLimit = options.hostMemoryLimit.value_or(Costs::unlimited);

  llvm::Expected<std::optional<StepProgram>> found = searchWithin(problem, *this, isWhole);
  if (!found)
    return found.takeError();
  if (std::optional<StepProgram> &step = *found)
    return std::move(*step);
  if (!hasLimit)
    return lowerStep(withWholeStages(*usual.schedule(), isWhole), problem.costs, lowering);
  llvm::Expected<Solution> leanest = leanestSolution(problem);
  if (!leanest)
    return leanest.takeError();
  llvm::Expected<StepProgram> least = lowerStep(leanest->source, problem.costs, lowering);
  if (least && !fitsWithin(peakOf(least->program, least->costs), lowering.memoryLimit))
    return refuse(explainRefusal(*least, problem, model, sizes));
  return least;
}

} // namespace schedc
