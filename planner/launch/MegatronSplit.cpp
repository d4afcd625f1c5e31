#include "planner/launch/MegatronSplit.h"

#include "planner/LayoutString.h"

namespace schedc::planner {
namespace {

using llvm::StringRef;

constexpr StringRef layoutFlag = "--pipeline-model-parallel-layout";
constexpr StringRef chunkSizeFlag = "--num-layers-per-virtual-pipeline-stage";
constexpr StringRef firstRankFlag = "--decoder-first-pipeline-num-layers";
constexpr StringRef lastRankFlag = "--decoder-last-pipeline-num-layers";

void fillInLayout(Arguments &arguments, int ranks, RunRequest &run) {
  const std::string layout = *arguments.word(layoutFlag);
  Warnings repeatedLater;
  llvm::Expected<LayoutString> parsed = parseLayoutString(layout, repeatedLater);
  if (!parsed) {
    Diagnostic mistake = diagnosticOf(parsed.takeError());
    mistake.where = arguments.placeOf(layoutFlag);
    abandon(std::move(mistake));
  }
  const int stages = parsed->split.stages();
  if (run.chunks && int64_t{*run.chunks} * ranks != stages)
    arguments.warn(layoutFlag, "is passed over, since --chunks makes another number of stages",
                   Code::Usage);
  else if (run.split.empty())
    run.split = layout;
  else if (stages % ranks == 0)
    run.chunks = stages / ranks;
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

void fillInSplit(Arguments &arguments, int layers, RunRequest &run) {
  const int ranks = run.fixed.completed().pipeline;
  if (isLayoutString(run.split) || (!run.split.empty() && run.chunks))
    return;
  if (arguments.has(layoutFlag))
    return fillInLayout(arguments, ranks, run);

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
