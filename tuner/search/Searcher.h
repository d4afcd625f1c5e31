// One thread's search: it builds fresh drafts, and anneals the best few.
#pragma once

#include "tuner/search/Builders.h"
#include "tuner/search/Ordering.h"

namespace schedc::search {

/// Asked before each pass over a schedule, with the best objective so far. Once it has said no, it
/// keeps saying so.
using MayContinue = llvm::function_ref<bool(double best)>;

class Searcher {
public:
  /// At least one of `known` fits.
  Searcher(const ActionGraph &graph, llvm::ArrayRef<Solution> known, double lowerBound,
           uint64_t seed);
  Searcher(const Searcher &) = delete;
  Searcher &operator=(const Searcher &) = delete;

  /// Searches until told to stop, or until it meets the bound. It can be run again.
  llvm::Error run(MayContinue permission);

  /// Its best, if that is better than all that was known.
  std::optional<Solution> found;
  double best = Costs::unlimited;
  int64_t passes = 0;

private:
  /// A draft that fits, with its true objective.
  struct Elite : Scored {
    /// For each rank. Zero if messages and gathered weights have no size.
    std::vector<double> buffers = {};
  };

  bool spendPass();
  void playRound();
  void build(size_t builder, int64_t length);
  void reorder(int64_t length);
  void improveAnElite(int64_t length);
  bool isPromising(double value, int64_t length) const;
  bool hasBuffers() const;
  void annealNewDraft(Scored fresh, int64_t length);
  void anneal(Elite start, int64_t length);
  Scored sweepFrom(Draft draft, int64_t length);
  Scored spliceInto(Scored host, int64_t length);
  std::optional<Elite> assess(const Scored &candidate);
  void admit(Elite elite);

  SearchSpace space;
  const TuningProblem &problem;
  const double lowerBound;
  Random random;
  MayContinue mayContinue;
  bool isStopped = false;
  int64_t rounds = 0;
  /// The best first.
  std::vector<Elite> elites;
  const bool choosesOrder;
  /// The best so far, which list schedules follow.
  Ordering ordering;
  Builders builders;
  /// The buffers of the last draft that was judged.
  std::vector<double> buffers;
};

} // namespace schedc::search
