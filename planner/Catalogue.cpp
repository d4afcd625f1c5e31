#include "planner/Catalogue.h"

#include "dsl/Load.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

constexpr int mostChunks = 8;
constexpr int64_t mostForwards = 1 << 20;
constexpr int64_t mostActionsKept = 1 << 23;

bool isSearchable(Pattern pattern, int ranks, int microbatches) {
  return int64_t{pattern.chunks} * ranks * microbatches <= mostForwards;
}

Forecaster::SourceRef evaluate(Pattern pattern, int ranks, int microbatches) {
  Warnings warnings;
  std::optional<Source> source = llvm::expectedToOptional(
      loadSource(pattern.name, {ranks, microbatches, pattern.chunks}, warnings));
  if (!source || source->schedule().isInference() ||
      !featuresOfVersion2(*source->schedule()).empty())
    return nullptr;
  return std::make_shared<const Source>(std::move(*source));
}

} // namespace

Catalogue::Catalogue(std::optional<int> onlyChunks) {
  for (int chunks = onlyChunks.value_or(1); chunks <= onlyChunks.value_or(mostChunks); ++chunks)
    for (const dsl::LibraryEntry &entry : dsl::library())
      if (const Pattern pattern{entry.name, chunks}; sourceOf(pattern, 2, 2))
        patterns.push_back(pattern);
  std::ranges::stable_partition(patterns, &Pattern::isUsual);
}

std::vector<Pattern> Catalogue::patternsFor(int ranks, int layers) const {
  std::vector<Pattern> result;
  for (const Pattern pattern : patterns)
    if (int64_t{ranks} * pattern.chunks <= mostStages(layers))
      result.push_back(pattern);
  if (ranks == 1 && !result.empty())
    result.resize(1); // One rank never waits, whatever its order.
  return result;
}

Forecaster::SourceRef Catalogue::sourceOf(Pattern pattern, int ranks, int microbatches) {
  if (!isSearchable(pattern, ranks, microbatches))
    return nullptr;
  if (actionsKept > mostActionsKept) {
    evaluated.clear();
    actionsKept = 0;
  }
  const auto [entry, isNew] =
      evaluated.try_emplace({pattern.name, pattern.chunks, ranks, microbatches});
  if (isNew && (entry->second = evaluate(pattern, ranks, microbatches)))
    actionsKept += std::ssize(entry->second->schedule()->steps);
  return entry->second;
}

std::optional<Forecaster> Catalogue::forecasterOf(Pattern pattern, int ranks, int microbatches) {
  if (!isSearchable(pattern, ranks, microbatches))
    return std::nullopt;
  // No warm-up is longer than two microbatches for each rank.
  const int fewer = 3 * ranks;
  const int more = 5 * ranks;
  if (microbatches <= fewer + more) {
    if (Forecaster::SourceRef source = sourceOf(pattern, ranks, microbatches))
      return Forecaster(std::move(source));
    return std::nullopt;
  }
  Forecaster::SourceRef smaller = sourceOf(pattern, ranks, fewer);
  Forecaster::SourceRef larger = sourceOf(pattern, ranks, more);
  if (smaller && larger)
    return Forecaster(std::move(smaller), std::move(larger), microbatches);
  return std::nullopt;
}

} // namespace schedc::planner
