// The ways to build a draft from nothing, and the search for a good policy for each.
#pragma once

#include "tuner/Solution.h"
#include "tuner/search/ListSchedule.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <functional>

namespace schedc::search {

/// A draft and its objective, which is infinite if there is none that is sound and fits.
struct Scored {
  Draft draft;
  double value = Costs::unlimited;
};

/// Asked before each pass over a schedule: whether it may be made.
using SpendPass = llvm::function_ref<bool()>;

class Builders {
public:
  /// List schedules follow `order`. It and `space` may change between calls.
  Builders(const SearchSpace &space, const Order &order, llvm::ArrayRef<Solution> known,
           Random &random);

  size_t size() const { return builders.size(); }
  /// The one that has built the best draft.
  size_t leader() const;
  /// To be called when the room or the order has changed, so that old values no longer compare.
  void forgetValues();

  /// Tries up to `length` policies for one builder, and stops at a draft that meets `goal`.
  Scored climb(size_t index, int64_t length, double goal, SpendPass spendPass);
  /// Tries up to `length` other evictions for the order of `draft`.
  Scored evictAnew(const Draft &draft, int64_t length, SpendPass spendPass);

  /// The room for which list schedules do best, before evictions make them fit.
  SearchSpace spaceForLists() const { return spaceFor(builders.front().best.policy); }
  /// The list schedule in that room, made to fit.
  Scored listScheduleFor(Policy policy);

private:
  /// An order without evictions, and when its actions run.
  struct Plain {
    Draft draft;
    std::vector<std::vector<Interval>> times;
  };
  struct Trial {
    Policy policy;
    double value = Costs::unlimited;
    /// Empty unless the problem may evict.
    Plain plain = {};
  };
  struct Builder {
    std::function<std::optional<Draft>(const SearchSpace &, const Policy &)> build;
    std::vector<Trait> traits;
    /// Tried once, before any is drawn. A large problem has time for few policies.
    std::optional<Policy> firstPolicy = {};
    Trial best = {};
  };

  SearchSpace spaceFor(const Policy &policy) const;
  Policy drawPolicy();
  Scored build(const Builder &builder, Trial &trial, const Trial &rival) const;
  Scored evict(const Plain &plain, const Policy &policy) const;

  const SearchSpace &space;
  Random &random;
  /// Empty unless the problem may offload.
  const std::vector<Trait> evictionTraits;
  /// List scheduling comes first.
  std::vector<Builder> builders;
};

} // namespace schedc::search
