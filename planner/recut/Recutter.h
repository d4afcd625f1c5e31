// Cuts one model for several schedules, so that they can be compared fairly.
#pragma once

#include "planner/recut/SplitModel.h"
#include "planner/search/SearchSplit.h"
#include "tuner/Problem.h"

namespace schedc::planner {

/// A model, cut into the stages of one schedule.
struct Cut {
  /// For whole microbatches, even if the schedule slices them.
  Costs costs;
  /// Absent if the given stages were only shared out in proportion.
  std::optional<SplitModel> model = {};
  /// Why that may be unfair to the schedule.
  std::optional<Diagnostic> doubt = {};

  /// Adds the doubt, unless another cut has raised the same.
  void warn(Warnings &warnings) const;
};

/// Where a costs file carries its model, each schedule gets the split of the layers that `estimate`
/// finds best for it. Otherwise all that can be done is `Costs::recut`. Threads may share one.
class Recutter {
public:
  /// `given` is what `file` says, and `file` may be null. With no `memoryLimit`, the model's holds.
  static llvm::Expected<Recutter> read(const SourcePtr &file, Costs given, double memoryLimit);

  const Costs &given() const { return costs; }
  /// Null unless the file has a model, and the given costs follow from it.
  const SplitModel *model() const { return known ? &*known : nullptr; }
  double memoryLimit() const { return limit; }

  /// A CSV or a program may have been made for the given costs. If it has their placement, it keeps
  /// their split unless its own best is clearly better.
  Cut cutFor(const Forecaster::SourceRef &source) const;
  /// For a schedule that is yet to be found: the cut of the library schedule that does best.
  Cut cutFor(const TuningProblem &problem) const;

  /// Whether `source` fits only with `other`, or is enough faster with it than as given.
  /// Requires as many stages as are given.
  bool isClearlyBetter(const Cut &other, const Source &source) const;

private:
  Recutter(Costs given, double memoryLimit) : costs(std::move(given)), limit(memoryLimit) {}

  Cut bestCutFor(const Forecaster::SourceRef &source, SplitGoal goal) const;
  Cut keptOr(Cut other, const Source &source) const;
  Cut cutAt(Split split, const Shape &shape) const;
  /// Nothing if the model itself can be cut into `shape`.
  std::optional<Cut> inProportion(const Shape &shape) const;
  /// Lower is better: whether `source` overflows with these costs, and then its makespan.
  std::pair<bool, double> scoreOf(const Costs &tried, const Source &source) const;

  Costs costs;
  double limit;
  std::optional<SplitModel> known;
  /// The file has a model, but other costs than follow from it.
  bool isEdited = false;
};

/// The warning that a comparison may be unfair, and why.
Diagnostic unfairComparison(llvm::StringRef reason);

} // namespace schedc::planner
