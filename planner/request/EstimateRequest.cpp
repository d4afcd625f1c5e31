#include "planner/request/EstimateRequest.h"

#include "compiler/formats/Files.h"
#include "dsl/Load.h"
#include "planner/LayoutString.h"
#include "planner/launch/MegatronJob.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

Forecaster::SourceRef loadSchedule(StringRef name, const dsl::Arguments &arguments,
                                   Warnings &warnings) {
  llvm::Expected<Source> source = loadSource(name, arguments, warnings);
  if (!source) {
    Diagnostic failure = diagnosticOf(source.takeError());
    if (failure.code == Code::Usage || failure.code == Code::Limit)
      failure.notes.push_back(text("here -p is --pp, -v is --chunks, and the batch makes {0}",
                                   counted(*arguments.microbatches, "microbatch")));
    abandon(std::move(failure));
  }
  if (source->schedule().isInference())
    abandon({Code::Unsupported, quote(name) + " has no backward, so it trains nothing"});
  // With no steps, it has only the features of its shape.
  const Schedule bare{.shape = source->shape(), .steps = {}, .provenance = {}};
  if (const std::string features = featuresOfVersion2(bare); !features.empty())
    abandon({Code::Unsupported,
             text("estimate cannot cost {0}, which {1} has", features, quote(name))});
  return std::make_shared<const Source>(std::move(*source));
}

int chunksOf(const Split &split, int ranks, std::optional<int> given) {
  if (split.stages() % ranks != 0)
    abandon({Code::Usage, text("the layout has {0}, which pp {1} does not divide",
                               counted(split.stages(), "stage"), ranks)});
  if (given && *given != split.stages() / ranks)
    abandon({Code::Usage, text("the layout has {0}, but pp x chunks is {1} x {2}",
                               counted(split.stages(), "stage"), ranks, *given)});
  return split.stages() / ranks;
}

/// Megatron-LM trains as many prediction layers as its layout has, whatever the config says.
void adoptPredictionLayers(const LayoutString &layout, Model &model, Warnings &warnings) {
  if (layout.predictionLayers == std::ssize(model.predictionLayers))
    return;
  warnings.push_back(
      {Code::Usage, text("the model has {0}, but the layout has {1} m; the estimate "
                         "follows the layout",
                         counted(std::ssize(model.predictionLayers), "prediction layer"),
                         layout.predictionLayers)});
  setPredictionLayers(model, layout.predictionLayers);
}

Split chooseSplit(StringRef word, const Workload &workload, const Forecaster::SourceRef &source,
                  double memoryLimit) {
  const std::optional<Grain> grain = grainNamed(word);
  if (grain || word == "even" || word.empty()) {
    const int stages = source->shape().stages();
    orAbandon(checkStageCount(workload.layers(), stages));
    return grain ? searchSplit(workload, Forecaster(source), {*grain, memoryLimit}).split
                 : evenSplit(workload.layers(), stages);
  }
  llvm::Expected<Split> split = parseSplit(word);
  if (!split)
    abandon(diagnosticOf(split.takeError())
                .note("or it is even, layers or half-layers, or a layout such as Et*19|t*21L"));
  return *split;
}

EstimateAnswer answerOrAbandon(Training training, const RunRequest &run, Warnings &warnings) {
  Layout layout = effectivePartOf(run.fixed, training, warnings).completed();
  if (std::optional<Diagnostic> mistake = checkLayout(training, layout))
    abandon(std::move(*mistake));

  std::optional<int> chunks = run.chunks;
  std::optional<LayoutString> written;
  if (isLayoutString(run.split)) {
    written = orAbandon(parseLayoutString(run.split, warnings));
    chunks = chunksOf(written->split, layout.pipeline, chunks);
    if (!run.keepsPredictionLayers)
      adoptPredictionLayers(*written, training.model, warnings);
  }

  const StringRef name = run.schedule.empty() ? usualSchedule(chunks.value_or(1)) : run.schedule;
  const Forecaster::SourceRef source =
      loadSchedule(name, {layout.pipeline, layout.microbatches(training), chunks}, warnings);
  const int stages = source->shape().stages();
  if (layout.expertOverlap != ExpertOverlap::None &&
      llvm::any_of(source->schedule()->steps, std::mem_fn(&Step::joinsNext)))
    layout.expertOverlap = ExpertOverlap::InCells;

  Workload workload = workloadOf(training, layout);
  if (const std::optional<Profile> profile = orAbandon(loadProfile(run, workload.layers(), stages)))
    applyProfile(*profile, workload);

  const double limit = training.gpu.usableMemory();
  const Split split = written ? written->split : chooseSplit(run.split, workload, source, limit);
  orAbandon(checkCovers(split, workload.layers(), stages));
  Plan plan = orAbandon(planOf(training, {layout, workload}, printable(name), source, split));
  if (!plan.fits)
    warnings.push_back({Code::Memory,
                        "this does not fit: " + explainOverflow(plan.estimate, limit),
                        {},
                        plan.estimate.fullestRank()});
  return {std::move(training), std::move(plan)};
}

} // namespace

Flags flagsOf(EstimateRequest &request) {
  Flags flags = flagsOf(request.training, request.run);
  flags.push_back(wordFlag("--schedule", "SOURCE", request.run.schedule,
                           text("Any SOURCE (default: {0}, or {1} with more chunks)",
                                usualSchedule(1), usualSchedule(2))));
  flags.push_back(wordFlag("--split", "SPLIT", request.run.split,
                           "even (the default); the best in layers or half-layers; a list such as "
                           "20,21,20,19; or Megatron-LM's layout, such as 'Et*19|t*21L'"));
  flags.push_back(wordFlag("--megatron-args", "FILE", request.megatronPath,
                           "A Megatron-LM job's flags or launch script; the flags here win"));
  return flags;
}

llvm::Expected<EstimateAnswer> answer(EstimateRequest request, Warnings &warnings) {
  return attempt([&] {
    request.run.keepsPredictionLayers = request.training.predictionLayers.has_value();
    if (!request.megatronPath.empty())
      orAbandon(
          fillInMegatronJob(orAbandon(readTextFile(request.megatronPath)), request, warnings));
    return answerOrAbandon(orAbandon(loadTraining(request.training)), request.run, warnings);
  });
}

llvm::Expected<EstimateAnswer> answer(Training training, const RunRequest &run,
                                      Warnings &warnings) {
  return attempt([&] { return answerOrAbandon(std::move(training), run, warnings); });
}

} // namespace schedc::planner
