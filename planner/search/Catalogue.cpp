#include "planner/search/Catalogue.h"

#include "dsl/Load.h"
#include "dsl/Parse.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc::planner {
namespace {

constexpr int64_t mostForwards = 1 << 20;
constexpr int64_t mostActionsKept = 1 << 23;
/// The microbatches for each rank in two samples. No warm-up takes more than two.
constexpr int fewerRounds = 3;
constexpr int moreRounds = 5;

bool isExtrapolated(int ranks, int microbatches) {
  return microbatches > (fewerRounds + moreRounds) * ranks;
}

bool isSearchable(Pattern pattern, int ranks, int microbatches) {
  return int64_t{pattern.chunks} * ranks * microbatches <= mostForwards;
}

/// Even at a shape where it uses nothing of that version, its name would promise more.
bool isOfVersion2(const dsl::LibraryEntry &entry) {
  return llvm::cantFail(dsl::parse(entry.file())).version > 1;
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
      if (const Forecaster::SourceRef sample = sourceOf({entry.name, chunks}, 2, 8);
          sample && !isOfVersion2(entry))
        patterns.push_back(
            {entry.name, chunks, std::ranges::any_of(sample->schedule()->steps, &Step::joinsNext)});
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

Pattern Catalogue::patternNamed(llvm::StringRef name, int chunks) {
  return {dsl::findInLibrary(name)->name, chunks};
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
  if (!isExtrapolated(ranks, microbatches)) {
    if (Forecaster::SourceRef source = sourceOf(pattern, ranks, microbatches))
      return Forecaster(std::move(source));
    return std::nullopt;
  }
  Forecaster::SourceRef smaller = sourceOf(pattern, ranks, fewerRounds * ranks);
  Forecaster::SourceRef larger = sourceOf(pattern, ranks, moreRounds * ranks);
  if (smaller && larger)
    return Forecaster(std::move(smaller), std::move(larger), microbatches);
  return std::nullopt;
}

const Footprint *Catalogue::footprintOf(Pattern pattern, int ranks, int microbatches) {
  const auto [entry, isNew] =
      footprints.try_emplace({pattern.name, pattern.chunks, ranks, microbatches});
  std::optional<Footprint> &footprint = entry->second;
  if (isNew && isSearchable(pattern, ranks, microbatches)) {
    if (microbatches <= fewerRounds * ranks) {
      if (const Forecaster::SourceRef source = sourceOf(pattern, ranks, microbatches))
        footprint.emplace(source->schedule());
    } else if (const Footprint *sample = footprintOf(pattern, ranks, fewerRounds * ranks)) {
      footprint = sample->stretchedTo(microbatches);
    }
  }
  return footprint ? &*footprint : nullptr;
}

} // namespace schedc::planner
