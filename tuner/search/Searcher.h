// One thread's search: it builds fresh drafts, and anneals the best few.
#pragma once

#include "tuner/Solution.h"
#include "tuner/search/Ordering.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <functional>

namespace schedc::search {

/// Asked before each pass over a schedule, with the best objective so far. Once it has said no, it
/// keeps saying so.
using MayContinue = llvm::function_ref<bool(double best)>;

class Searcher {
public:
  /// `known` is not empty, and all of it fits.
  Searcher(const ActionGraph &graph, llvm::ArrayRef<Solution> known, double lowerBound,
           uint64_t seed);

  /// Searches until told to stop, or until it meets the bound. It can be run again.
  llvm::Error run(MayContinue permission);

  /// Its best, if that is better than all that was known.
  std::optional<Solution> found;
  double best = Costs::unlimited;
  int64_t passes = 0;

private:
  struct Scored {
    Draft draft;
    double value = Costs::unlimited;
  };
  /// A draft that fits, with its true objective.
  struct Elite : Scored {
    /// For each rank. Zero if messages and gathered weights have no size.
    std::vector<double> buffers = {};
  };
  /// A way to build drafts, and the best policy for it so far.
  struct Builder {
    std::function<std::optional<Draft>(const SearchSpace &, const Policy &)> build;
    std::vector<Trait> traits;
    Policy policy = {};
    double value = Costs::unlimited;
  };

  void addBuilders();
  bool spendPass();
  void playRound();
  bool isPromising(double value, int64_t length) const;
  bool hasBuffers() const;
  SearchSpace spaceFor(const Policy &policy) const;
  Scored score(std::optional<Draft> draft) const;
  Scored fitted(std::optional<Draft> draft, const Policy &policy);
  Scored bestBuiltBy(Builder &builder, int64_t length);
  Scored bestReordered(int64_t length);
  Scored bestEvictedAnew(const Elite &elite, int64_t length);
  void annealNewDraft(Scored fresh, int64_t length);
  void anneal(Elite start, int64_t length);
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
  /// List scheduling comes first.
  std::vector<Builder> builders;
  const bool choosesOrder;
  /// The best so far, which list schedules follow.
  Ordering ordering;
  /// The buffers of the last draft that was judged.
  std::vector<double> buffers;
};

} // namespace schedc::search
