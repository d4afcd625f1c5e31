#include "planner/launch/MegatronSplit.h"

#include "planner/LayoutString.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr StringRef layoutFlag = "--pipeline-model-parallel-layout";
constexpr StringRef hybridFlag = "--hybrid-layer-pattern";
constexpr StringRef chunkSizeFlag = "--num-layers-per-virtual-pipeline-stage";
constexpr StringRef firstRankFlag = "--decoder-first-pipeline-num-layers";
constexpr StringRef lastRankFlag = "--decoder-last-pipeline-num-layers";

[[noreturn]] void abandonAt(Location where, llvm::Error error) {
  Diagnostic mistake = diagnosticOf(std::move(error));
  mistake.where = std::move(where);
  abandon(std::move(mistake));
}

/// Makes the file's own `split`, which the flag `name` has written as `word`, that of `run`.
void adopt(Arguments &arguments, StringRef name, const Split &split, std::string word, int layers,
           RunRequest &run) {
  const int ranks = run.fixed.completed().pipeline;
  const int stages = split.stages();
  if (run.chunks && int64_t{*run.chunks} * ranks != stages) {
    arguments.warn(name, "is passed over, since --chunks makes another number of stages",
                   Code::Usage);
    return;
  }
  if (stages % ranks == 0)
    run.chunks = stages / ranks;
  if (!run.split.empty())
    return;
  if (!run.chunks)
    arguments.fail(name,
                   text("has {0}, which pp {1} does not divide", counted(stages, "stage"), ranks),
                   Code::Usage);
  if (llvm::Error error = checkCovers(split, layers, stages))
    abandonAt(arguments.placeOf(name), std::move(error));
  run.split = std::move(word);
}

void fillInLayout(Arguments &arguments, int layers, RunRequest &run) {
  const std::string layout = *arguments.word(layoutFlag);
  Warnings repeatedLater;
  llvm::Expected<LayoutString> parsed = parseLayoutString(layout, repeatedLater);
  if (!parsed)
    abandonAt(arguments.placeOf(layoutFlag), parsed.takeError());
  adopt(arguments, layoutFlag, parsed->split, layout, layers, run);
}

/// A hybrid's pattern has a symbol for each mixer and each MLP, and `|` between stages.
Split splitOfHybrid(Arguments &arguments, StringRef pattern, const Model &model) {
  Split split;
  llvm::ArrayRef<Layer> rest = model.layers;
  for (const StringRef stage : llvm::split(pattern, '|')) {
    int64_t symbols = std::ssize(stage);
    int &halves = split.halves.emplace_back();
    for (; symbols > 0 && !rest.empty(); rest = rest.drop_front(), halves += 2)
      symbols -= (rest.front().mixer.kind != Mixer::Kind::None) + rest.front().mlp.isPresent();
    if (symbols != 0)
      arguments.fail(hybridFlag,
                     text("does not match the model's layers in stage {0}", split.stages() - 1),
                     Code::Usage);
  }
  return split;
}

/// The embedding and the loss may each take the place of a layer.
struct Places {
  int embedding;
  int loss;
  int all;

  Places(Arguments &arguments, int layers)
      : embedding(arguments.has("--account-for-embedding-in-pipeline-split")),
        loss(arguments.has("--account-for-loss-in-pipeline-split")),
        all(layers + embedding + loss) {}
};

std::optional<int> chunksOf(Arguments &arguments, const Places &places, int ranks) {
  for (const StringRef name :
       {"--num-virtual-stages-per-pipeline-rank", "--virtual-pipeline-model-parallel-size"})
    if (const std::optional<int> chunks = arguments.count(name))
      return chunks;
  const std::optional<int> size = arguments.count(chunkSizeFlag);
  if (!size)
    return std::nullopt;
  if (places.all % (int64_t{*size} * ranks) != 0)
    arguments.fail(chunkSizeFlag, text("{0} times pp {1} does not divide {2}", *size, ranks,
                                       counted(places.all, "layer")));
  return places.all / ranks / *size;
}

/// Nothing if the ranks that have no flag of their own cannot share the rest equally.
std::optional<std::vector<int>> layersByRank(std::optional<int> first, std::optional<int> last,
                                             int layers, int ranks) {
  const int rest = layers - first.value_or(0) - last.value_or(0);
  const int others = ranks - first.has_value() - last.has_value();
  if (rest < 0 || others < 0 || (others == 0 ? rest != 0 : rest % others != 0))
    return std::nullopt;
  std::vector<int> counts(ranks, others == 0 ? 0 : rest / others);
  counts.front() = first.value_or(counts.front());
  counts.back() = last.value_or(counts.back());
  return counts;
}

/// Nothing where Megatron-LM would refuse, because a rank's chunks cannot be equal.
std::optional<Split> splitOf(llvm::ArrayRef<int> counts, int chunks, const Places &places) {
  if (llvm::any_of(counts, [&](int count) { return count % chunks != 0; }))
    return std::nullopt;
  Split split;
  for (int chunk = 0; chunk < chunks; ++chunk)
    for (const int count : counts)
      split.halves.push_back(2 * count / chunks);
  split.halves.front() -= 2 * places.embedding;
  split.halves.back() -= 2 * places.loss;
  if (split.halves.front() < 0 || split.halves.back() < 0)
    return std::nullopt;
  return split;
}

} // namespace

int predictionLayersOf(Arguments &arguments) {
  if (const std::optional<int> count = arguments.count("--mtp-num-layers", 0, mostPredictionLayers))
    return *count;
  // In a hybrid's pattern, each follows a slash.
  const auto slashes = llvm::count(arguments.word(hybridFlag).value_or(""), '/');
  if (slashes > mostPredictionLayers)
    abandon(pastLimit(mostPredictionLayers, "prediction layers", arguments.placeOf(hybridFlag)));
  return static_cast<int>(slashes);
}

void fillInSplit(Arguments &arguments, const Model &model, RunRequest &run) {
  const int layers = model.depth();
  const int ranks = run.fixed.completed().pipeline;
  if (isLayoutString(run.split) || (!run.split.empty() && run.chunks))
    return;
  if (arguments.has(layoutFlag))
    return fillInLayout(arguments, layers, run);
  if (const std::string pattern = arguments.word(hybridFlag).value_or("");
      llvm::is_contained(pattern, '|')) {
    const Split split = splitOfHybrid(arguments, StringRef(pattern).split('/').first, model);
    return adopt(arguments, hybridFlag, split, split.str(), layers, run);
  }

  const Places places(arguments, layers);
  if (!run.chunks && ranks > 1)
    run.chunks = chunksOf(arguments, places, ranks);
  // A schedule of the user's own may have a number of chunks of its own.
  if (!run.split.empty() || ranks == 1 || (!run.schedule.empty() && !run.chunks))
    return;

  const int chunks = run.chunks.value_or(1);
  const std::optional<int> first = arguments.count(firstRankFlag, 0, layers);
  const std::optional<int> last = arguments.count(lastRankFlag, 0, layers);
  const auto counts = layersByRank(first, last, places.all, ranks);
  if (const auto split = counts ? splitOf(*counts, chunks, places) : std::nullopt) {
    run.split = split->str();
    return;
  }
  const std::string trouble =
      text("leaves Megatron-LM no way to share {0} among {1} with {2}", counted(layers, "layer"),
           counted(ranks, "rank"), counted(chunks, "chunk"));
  if (first || last)
    arguments.fail(first ? firstRankFlag : lastRankFlag, trouble);
  arguments.warn("--pipeline-model-parallel-size", trouble + "; this is for the most even split");
}

} // namespace schedc::planner
