#include "planner/recut/Recutter.h"

#include "dsl/Load.h"
#include "tuner/Starts.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

/// A file may have been through a program that prints fewer digits.
constexpr double rounding = 1e-9;
/// Stages that are built alike still measure this far apart.
constexpr double jitter = 0.02;
/// As among plans, a smaller gain is no reason to prefer another split.
constexpr double clearGain = 0.01;
/// A plan's program should show the plan's figures. Its order was tuned after its split was chosen,
/// so another split often gains it a percent or two.
constexpr double clearGainIfWrittenOut = 0.05;
/// In actions simulated. The tuner gets a second in all, so a split for it must be quick to find.
constexpr int64_t effortBeforeTuning = 500'000;

/// A CSV or a program.
bool isWrittenOut(const Source &source) {
  const SourcePtr &file = source.schedule()->provenance.file;
  return file && kindOf(*file) != SourceKind::Script;
}

bool areClose(double first, double second, double tolerance) {
  return std::abs(first - second) <= tolerance * std::max(first, second);
}

/// All but the message, which is passed on whole and not shared out.
std::array<double, 12> amountsOf(const StageCosts &stage) {
  return {stage.forward,      stage.backwardInput, stage.backwardWeight,
          stage.backward,     stage.activation,    stage.retained,
          stage.staticMemory, stage.checkpoint,    stage.gathered,
          stage.gather,       stage.reduce,        stage.recompute.value_or(stage.forward)};
}

bool areClose(const StageCosts &first, const StageCosts &second, double tolerance) {
  return std::ranges::equal(amountsOf(first), amountsOf(second), [&](double one, double other) {
    return areClose(one, other, tolerance);
  });
}

bool followFrom(const Costs &costs, const SplitModel &model) {
  const Costs derived = model.costs();
  return costs.areMicrobatchesAlike() && areClose(costs.overlap, derived.overlap, rounding) &&
         std::ranges::equal(costs.stages, derived.stages,
                            [](const StageCosts &one, const StageCosts &other) {
                              return areClose(one, other, rounding) &&
                                     areClose(one.message, other.message, rounding);
                            });
}

bool hasEqualStages(const Costs &costs) {
  return llvm::all_equal(costs.timeScale.rows) && llvm::all_equal(costs.memoryScale.rows) &&
         llvm::all_of(costs.stages, [&](const StageCosts &stage) {
           return areClose(stage, costs.stages.front(), jitter);
         });
}

/// What the search for a split sees of `Costs::sliced`.
Workload sliced(Workload workload, int slices) {
  std::vector<Load *> pieces = workload.pieces();
  pieces.push_back(&workload.handover);
  for (Load *piece : pieces)
    for (const auto field : {&Load::forward, &Load::input, &Load::weight, &Load::backward,
                             &Load::overlappable, &Load::activation, &Load::retained})
      piece->*field /= slices;
  workload.checkpoint /= slices;
  workload.message /= slices;
  return workload;
}

} // namespace

Diagnostic unfairComparison(llvm::StringRef reason) {
  return {Code::Mismatch, "this comparison may be unfair: " + reason.str()};
}

void Cut::warn(Warnings &warnings) const {
  if (doubt && llvm::none_of(warnings, [&](const Diagnostic &earlier) {
        return earlier.message == doubt->message;
      }))
    warnings.push_back(*doubt);
}

llvm::Expected<Recutter> Recutter::read(const SourcePtr &file, Costs given, double memoryLimit) {
  Recutter recutter(std::move(given), memoryLimit);
  if (!file)
    return recutter;
  llvm::Expected<std::optional<SplitModel>> model = readSplitModel(file, recutter.costs);
  if (!model)
    return model.takeError();
  std::optional<SplitModel> &found = *model;
  recutter.isEdited = found && !followFrom(recutter.costs, *found);
  if (!found || recutter.isEdited)
    return recutter;
  if (memoryLimit == Costs::unlimited)
    recutter.limit = found->memoryLimit;
  recutter.known = std::move(found);
  return recutter;
}

Cut Recutter::bestCutFor(const Forecaster::SourceRef &source, SplitGoal goal) const {
  const Shape &shape = source->shape();
  if (std::optional<Cut> cut = inProportion(shape))
    return std::move(*cut);
  goal.grain = model()->split.cutsLayers() ? Grain::HalfLayers : Grain::Layers;
  // With copies a rank holds stages from both ends, so a lopsided split spares it little memory.
  goal.memoryLimit = shape.copies.empty() ? limit : Costs::unlimited;
  return cutAt(searchSplit(sliced(model()->workload, shape.slices), Forecaster(source), goal).split,
               shape);
}

Cut Recutter::cutFor(const Forecaster::SourceRef &source) const {
  Cut best = bestCutFor(source, {});
  return isWrittenOut(*source) ? keptOr(std::move(best), *source) : std::move(best);
}

Cut Recutter::cutFor(const TuningProblem &problem) const {
  if (std::optional<Cut> cut = inProportion(problem.shape))
    return std::move(*cut);
  Cut best = cutAt(balancedSplit(model()->workload, problem.shape), problem.shape);
  std::pair bestScore(true, Costs::unlimited);
  for (NamedSource &entry : libraryFor(problem)) {
    if (problem.wholeBackward && entry.source.schedule().uses(Pass::Input))
      continue;
    const auto source = std::make_shared<const Source>(std::move(entry.source));
    Cut cut = keptOr(bestCutFor(source, {.effort = effortBeforeTuning}), *source);
    if (const auto score = scoreOf(cut.costs, *source); score < bestScore) {
      bestScore = score;
      best = std::move(cut);
    }
  }
  return best;
}

bool Recutter::isClearlyBetter(const Cut &other, const Source &source) const {
  const auto [overflows, makespan] = scoreOf(costs, source);
  const std::pair score = scoreOf(other.costs, source);
  const double gain = isWrittenOut(source) ? clearGainIfWrittenOut : clearGain;
  return score < std::pair(overflows, makespan * (1 - gain));
}

Cut Recutter::keptOr(Cut other, const Source &source) const {
  const bool keeps = other.model && model()->rankOfStage == source.shape().rankOfStage &&
                     !isClearlyBetter(other, source);
  return keeps ? cutAt(model()->split, source.shape()) : std::move(other);
}

Cut Recutter::cutAt(Split split, const Shape &shape) const {
  SplitModel cut{model()->workload, std::move(split), shape.rankOfStage, limit};
  return {cut.costs(), std::move(cut)};
}

std::optional<Cut> Recutter::inProportion(const Shape &shape) const {
  std::string reason;
  if (!known)
    reason = isEdited ? "the costs have been changed, and no longer follow from their 'model'"
                      : "the costs do not say which layers each stage holds";
  else if (!shape.graph.empty())
    reason = "the model is a chain, and a schedule's stages are not";
  else if (llvm::Error error = checkStageCount(known->workload.layers(), shape.stages()))
    reason = diagnosticOf(std::move(error)).message;
  else
    return std::nullopt;

  Cut cut{costs.recut(shape.stages())};
  if (!known && hasEqualStages(costs))
    return cut;
  cut.doubt = unfairComparison(reason).note(
      "so the given stages, which are unequal, are shared out in proportion, though another cut "
      "may suit a schedule far better");
  if (!known)
    cut.doubt->notes.emplace_back(
        "use the costs of `plan -o` or `estimate --emit-costs` as they are written, or run `sim` "
        "on each schedule with costs that were made for it");
  return cut;
}

std::pair<bool, double> Recutter::scoreOf(const Costs &tried, const Source &source) const {
  // Whoever uses the cut simulates it again, and reports a failure.
  const std::optional<Figures> figures =
      llvm::expectedToOptional(simulate(source, tried.sliced(source.shape().slices)));
  if (!figures)
    return {true, Costs::unlimited};
  return {!fitsWithin(figures->peakMemory(), limit), figures->makespan()};
}

} // namespace schedc::planner
