// The library's training schedules, evaluated at whatever shapes a search asks for.
#pragma once

#include "dsl/Library.h"
#include "planner/search/Footprint.h"
#include "planner/search/Forecast.h"

#include <map>

namespace schedc::planner {

/// A search tries no more, unless it is told to.
inline constexpr int mostChunks = 8;

/// A library schedule with a number of chunks.
struct Pattern {
  llvm::StringRef name;
  int chunks = 1;
  bool hasOverlappedCells = false;

  bool isUsual() const { return name == usualSchedule(chunks); }
};

class Catalogue {
public:
  /// `onlyChunks` fixes the number of chunks.
  explicit Catalogue(std::optional<int> onlyChunks);

  /// Those that `layers` can fill on `ranks`, the usual ones first.
  std::vector<Pattern> patternsFor(int ranks, int layers) const;

  /// `name` is the library's, and need not outlive the result.
  static Pattern patternNamed(llvm::StringRef name, int chunks);

  /// These give nothing for a shape that the schedule refuses, or that is too large to search.
  Forecaster::SourceRef sourceOf(Pattern pattern, int ranks, int microbatches);
  std::optional<Forecaster> forecasterOf(Pattern pattern, int ranks, int microbatches);
  const Footprint *footprintOf(Pattern pattern, int ranks, int microbatches);

private:
  /// A pattern's name and chunks, the ranks and the microbatches.
  using Key = std::tuple<llvm::StringRef, int, int, int>;

  std::vector<Pattern> patterns;
  std::map<Key, Forecaster::SourceRef> evaluated;
  std::map<Key, std::optional<Footprint>> footprints;
  int64_t actionsKept = 0;
};

} // namespace schedc::planner
