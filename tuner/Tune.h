// Finds a good schedule for given costs and a memory limit, and says how good.
#pragma once

#include "tuner/Problem.h"

#include <atomic>
#include <functional>

namespace schedc {

namespace limits {
/// Stages x microbatches. Even one pass over more would overrun a budget of a second.
inline constexpr int64_t tunedForwards = 1'048'576;
inline constexpr int64_t tunedChunks = 64;
inline constexpr int64_t tuningThreads = 256;
} // namespace limits

struct TuningProgress {
  double seconds;
  /// The objective of the best schedule so far.
  double value;
  double lowerBound;
};

struct TuningOptions {
  /// Wall-clock time for the whole call. The library is tried in full, however short this is.
  double seconds = 1;
  /// Passes over the schedule that each thread may make. If they run out before `seconds` do, the
  /// result depends on nothing but the problem and these options.
  std::optional<int64_t> iterations = {};
  uint64_t seed = 0;
  int64_t threads = 1;
  /// Once this is set, by any thread or a signal handler, the best so far is returned.
  const std::atomic<bool> *stop = nullptr;
  /// Called on the calling thread, about ten times a second.
  std::function<void(const TuningProgress &)> onProgress = {};
  /// Schedules to start from besides the library. Those of another shape are ignored.
  std::vector<Source> starts = {};
  bool triesLibrary = true;

  bool isStopped() const { return stop && *stop; }
};

struct Tuned {
  /// It is within the memory limits. PyTorch can run it if the problem is a chain that may neither
  /// offload nor recompute, and that keeps its order or has equal microbatches.
  Source source;
  Figures figures;
  /// The objective: the makespan or the span.
  double value = 0;
  double lowerBound = 0;
  /// The index of the problem that it solves.
  size_t choice = 0;
  /// The passes that all threads made.
  int64_t iterations = 0;

  bool isOptimal() const { return meets(value, lowerBound); }
};

/// The result is never worse than a library schedule of the same shape that fits, with its
/// backwards made whole if the problem asks for that. Refuses with `memory`, naming the least limit
/// that would do, if nothing fits.
llvm::Expected<Tuned> tune(const TuningProblem &problem, const TuningOptions &options = {});

/// For a trainer that tunes every step: a fixed, small amount of work, without the library. The
/// result depends on the arguments alone, and is never worse than one of `starts` that fits.
llvm::Expected<Tuned> tuneStep(const TuningProblem &problem, uint64_t seed,
                               llvm::ArrayRef<Source> starts = {});

/// The best solution to any of `choices`, such as one model under several placements. They share
/// the budget, and the lower bound holds for them all.
llvm::Expected<Tuned> tuneBestOf(llvm::ArrayRef<TuningProblem> choices,
                                 const TuningOptions &options = {});

} // namespace schedc
