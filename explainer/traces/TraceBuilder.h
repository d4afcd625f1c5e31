// Sorts the events of a trace file into the lists of a Trace, by their categories and names.
#pragma once

#include "explainer/traces/Trace.h"

#include "llvm/ADT/StringMap.h"

namespace schedc {

/// The members of an event that matter, as the file spells them.
struct RawEvent {
  std::string type;
  std::string category;
  std::string name;
  std::string process;
  std::string thread;
  /// In microseconds.
  std::optional<double> start;
  std::optional<double> length;
  /// A kernel shares it with the call that launched it.
  int64_t correlation = none;

  /// Keeps the strings' memory, since a trace has millions of events.
  void clear();
};

class TraceBuilder {
public:
  /// Abandons past the limit on events.
  void add(const RawEvent &event);
  /// `baseSeconds` is what the file's times count from.
  Trace finish(double baseSeconds) &&;

  Trace trace;

private:
  /// Returns whether it kept the event.
  bool keep(const RawEvent &event, Interval time);
  bool keepAnnotation(llvm::StringRef name, Interval time);
  bool keepOwn(const RawEvent &event, Interval time);
  int numberOf(llvm::StringRef thread);
  void findLaunches();
  void findAllToAlls();
  void dropWorkerThreads();

  /// Counting from the first event keeps the nanoseconds within a double.
  std::optional<double> firstStart;
  int64_t kept = 0;
  llvm::StringMap<int> threads;
  /// The correlation of each call of CUDA, and when the call ended.
  std::deque<std::pair<int64_t, double>> launches;
  std::vector<Interval> allToAlls;
  /// For each of `trace.kernels`.
  std::deque<int64_t> correlations;
};

} // namespace schedc
