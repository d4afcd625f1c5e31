#include "tuner/Frontier.h"

#include "tuner/Starts.h"
#include "tuner/Stopwatch.h"
#include "tuner/bound/LowerBound.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <map>

namespace schedc {
namespace {

constexpr int mostRuns = 16;

class Explorer {
public:
  /// `known` are solutions of `choices` from earlier searches.
  Explorer(llvm::ArrayRef<TuningProblem> choices, const TuningOptions &options,
           std::vector<Tuned> known = {})
      : choices(choices), options(options), results(std::move(known)) {}

  llvm::Expected<std::vector<Tuned>> run() {
    if (llvm::Error error = explore(std::nullopt))
      return error;
    llvm::Expected<double> least = leastMemory();
    if (!least)
      return least.takeError();
    std::optional<double> limit = least.get();
    for (; limit && !isSpent(); limit = nextLimit(*least))
      if (llvm::Error error = explore(limit))
        return error;
    return undominated();
  }

private:
  /// The two ends are tried however short the budget is.
  bool isSpent() const {
    const bool isLate = runs > 1 && stopwatch.seconds() >= options.seconds;
    return runs == mostRuns || isLate || options.isStopped();
  }

  std::vector<TuningProblem> within(std::optional<double> limit) const {
    std::vector<TuningProblem> problems = choices;
    for (TuningProblem &problem : problems)
      problem.memoryLimit = std::min(problem.memoryLimit, limit.value_or(Costs::unlimited));
    return problems;
  }

  llvm::Expected<double> leastMemory() const {
    double least = results.back().figures.peakMemory();
    for (const TuningProblem &problem : choices) {
      llvm::Expected<Solution> leanest = leanestSolution(problem);
      if (!leanest)
        return leanest.takeError();
      least = std::min(least, leanest->figures.peakMemory());
    }
    return least;
  }

  llvm::Error explore(std::optional<double> limit) {
    TuningOptions share = options;
    share.seconds = std::max(0.0, options.seconds - stopwatch.seconds()) / (mostRuns - runs++);
    if (options.onProgress)
      share.onProgress = [&](TuningProgress progress) {
        progress.seconds = stopwatch.seconds();
        options.onProgress(progress);
      };
    if (!results.empty())
      share.starts.push_back(bestWithin(limit.value_or(Costs::unlimited)).source);
    llvm::Expected<Tuned> tuned = tuneBestOf(within(limit), share);
    if (!tuned)
      return tuned.takeError();
    valueByLimit[tuned->figures.peakMemory()] = tuned->value;
    if (limit)
      valueByLimit[*limit] = tuned->value;
    results.push_back(std::move(*tuned));
    return llvm::Error::success();
  }

  const Tuned &bestWithin(double limit) const {
    return *std::ranges::min_element(results, {}, [&](const Tuned &result) {
      return std::pair(!fitsWithin(result.figures.peakMemory(), limit), result.value);
    });
  }

  /// The smallest activation, for limits nearer than that seldom differ.
  double grain() const {
    double smallest = Costs::unlimited;
    for (const TuningProblem &problem : choices)
      for (const StageCosts &stage : problem.costs.stages)
        if (stage.activation > 0)
          smallest = std::min(smallest, stage.activation);
    return smallest;
  }

  /// Halves the stretch in which most is unknown: the widest and steepest, on scales of ratios.
  std::optional<double> nextLimit(double least) const {
    const double step = grain();
    const auto stepsTo = [&](double limit) { return 1 + std::max(0.0, limit - least) / step; };
    std::optional<double> chosen;
    double mostUnknown = 0;
    for (const auto &[low, high] : llvm::zip(valueByLimit, llvm::drop_begin(valueByLimit))) {
      const double middle =
          std::max(std::round(std::sqrt(stepsTo(low.first) * stepsTo(high.first))),
                   std::round(stepsTo(low.first)) + 1);
      if (meets(low.second, high.second) || meets(stepsTo(high.first), middle))
        continue;
      const double unknown =
          std::log(stepsTo(high.first) / stepsTo(low.first)) * (1 - high.second / low.second);
      if (unknown > mostUnknown) {
        mostUnknown = unknown;
        chosen = least + (middle - 1) * step;
      }
    }
    return chosen;
  }

  std::vector<Tuned> undominated() {
    std::ranges::stable_sort(results, {},
                             [](const Tuned &point) { return point.figures.peakMemory(); });
    std::vector<Tuned> frontier;
    for (Tuned &result : results) {
      if (!frontier.empty() && meets(frontier.back().value, result.value))
        continue;
      const double memory = result.figures.peakMemory();
      if (!frontier.empty() && fitsWithin(memory, frontier.back().figures.peakMemory()))
        frontier.pop_back();
      result.lowerBound = result.value;
      for (const TuningProblem &problem : within(memory))
        result.lowerBound = std::min(result.lowerBound, lowerBoundOf(problem));
      frontier.push_back(std::move(result));
    }
    return frontier;
  }

  const llvm::ArrayRef<TuningProblem> choices;
  const TuningOptions &options;
  const Stopwatch stopwatch;
  int runs = 0;
  std::vector<Tuned> results;
  std::map<double, double> valueByLimit;
};

} // namespace

llvm::Expected<std::vector<Tuned>> frontierOf(llvm::ArrayRef<TuningProblem> choices,
                                              const TuningOptions &options) {
  return Explorer(choices, options).run();
}

llvm::Expected<std::vector<Curve>> curvesOf(llvm::ArrayRef<TuningProblem> choices,
                                            const TuningOptions &options) {
  if (choices.empty())
    return refuse({Code::Usage, "there is no problem to tune"});
  std::vector<Curve> curves;
  for (const bool mayRecompute : {false, true})
    for (const bool mayOffload : {false, true})
      if (mayOffload <= choices.front().mayOffload && mayRecompute <= choices.front().mayRecompute)
        curves.push_back({mayOffload, mayRecompute, {}});

  TuningOptions share = options;
  share.seconds /= static_cast<double>(curves.size());
  for (Curve &curve : curves) {
    std::vector<TuningProblem> problems = choices;
    for (TuningProblem &problem : problems) {
      problem.mayOffload = curve.mayOffload;
      problem.mayRecompute = curve.mayRecompute;
    }
    // So a further recipe never makes a curve worse.
    std::vector<Tuned> known;
    for (const Curve &other : curves)
      if (other.mayOffload <= curve.mayOffload && other.mayRecompute <= curve.mayRecompute)
        llvm::append_range(known, other.points);
    llvm::Expected<std::vector<Tuned>> points = Explorer(problems, share, std::move(known)).run();
    if (points) {
      curve.points = std::move(*points);
    } else if (Diagnostic failure = diagnosticOf(points.takeError());
               failure.code != Code::Memory || &curve == &curves.back()) {
      return refuse(std::move(failure));
    }
  }
  return curves;
}

llvm::Expected<std::vector<LibraryPoint>> libraryPointsOf(llvm::ArrayRef<TuningProblem> choices) {
  return attempt([&] {
    std::vector<LibraryPoint> points;
    for (const TuningProblem &problem : choices) {
      for (auto &[name, source] : libraryFor(problem)) {
        if (problem.wholeBackward && source.schedule().uses(Pass::Input))
          continue;
        const Solution solution = orAbandon(judge(std::move(source), problem));
        points.push_back({name, solution.figures, solution.value});
      }
    }
    std::ranges::stable_sort(points, {}, [](const LibraryPoint &point) {
      return std::pair(point.figures.peakMemory(), point.value);
    });
    return points;
  });
}

} // namespace schedc
