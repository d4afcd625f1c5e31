#include "compiler/Costs.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace schedc {
namespace {

/// These and `recompute` grow with the tokens of a microbatch, as `message` does.
constexpr std::array perToken = {&StageCosts::forward,        &StageCosts::backwardInput,
                                 &StageCosts::backwardWeight, &StageCosts::backward,
                                 &StageCosts::activation,     &StageCosts::retained,
                                 &StageCosts::checkpoint};
constexpr std::array perWeight = {&StageCosts::staticMemory, &StageCosts::gathered,
                                  &StageCosts::gather, &StageCosts::reduce};

/// Calls `visit` with each of `oldCount` stages that lies within stage `index` of `newCount`, and
/// the share of it that does.
void forEachPart(int64_t index, int64_t newCount, int64_t oldCount,
                 llvm::function_ref<void(int old, double share)> visit) {
  // On a ruler of oldCount x newCount ticks, every cut of either kind falls on a tick.
  const int64_t oldLength = newCount;
  const int64_t begin = index * oldCount;
  const int64_t end = begin + oldCount;
  for (int64_t old = begin / oldLength; old * oldLength < end; ++old) {
    const int64_t ticks = std::min(end, (old + 1) * oldLength) - std::max(begin, old * oldLength);
    visit(static_cast<int>(old), static_cast<double>(ticks) / static_cast<double>(oldLength));
  }
}

/// A new stage's factors are the means of its parts', each counting by `weightOf` that part.
Scale recutScale(const Scale &scale, int stageCount, llvm::function_ref<double(int)> weightOf) {
  if (scale.rows.size() <= 1)
    return scale;
  Scale result;
  for (int index = 0; index < stageCount; ++index) {
    std::vector<double> &row = result.rows.emplace_back(scale.rows.front().size());
    double total = 0;
    forEachPart(index, stageCount, std::ssize(scale.rows), [&](int old, double share) {
      total += share * weightOf(old);
      for (auto &&[sum, factor] : llvm::zip_equal(row, scale.rows[old]))
        sum += share * weightOf(old) * factor;
    });
    for (double &sum : row)
      sum = total > 0 ? sum / total : 1;
  }
  return result;
}

/// For microbatches of `ratio` times the tokens. `mapFactors` gives a scale's list for those.
Costs resized(Costs costs, double ratio,
              llvm::function_ref<std::vector<double>(llvm::ArrayRef<double>)> mapFactors) {
  for (StageCosts &stage : costs.stages) {
    for (const auto field : perToken)
      stage.*field *= ratio;
    stage.message *= ratio;
    if (stage.recompute)
      *stage.recompute *= ratio;
  }
  for (Scale *scale : {&costs.timeScale, &costs.memoryScale})
    for (std::vector<double> &row : scale->rows)
      if (row.size() > 1)
        row = mapFactors(row);
  return costs;
}

} // namespace

bool Costs::fits(int microbatches) const {
  return llvm::all_of(std::array{&timeScale, &memoryScale}, [&](const Scale *scale) {
    return scale->isUnit() || scale->rows[0].size() == 1 ||
           std::ssize(scale->rows[0]) == microbatches;
  });
}

bool Costs::hasMessages() const {
  return llvm::any_of(stages, [](const StageCosts &stage) { return stage.message > 0; });
}

bool Costs::hasGathers() const {
  return llvm::any_of(stages,
                      [](const StageCosts &stage) { return stage.gathered + stage.gather > 0; });
}

bool Costs::hasReduces() const {
  return llvm::any_of(stages, [](const StageCosts &stage) { return stage.reduce > 0; });
}

Costs Costs::recut(int stageCount) const {
  const bool statesRecompute =
      llvm::any_of(stages, [](const StageCosts &stage) { return stage.recompute.has_value(); });
  Costs result = *this;
  result.stages.assign(stageCount, {0, 0, 0, 0, 0, 0, 0});
  for (int index = 0; index < stageCount; ++index) {
    StageCosts &stage = result.stages[index];
    forEachPart(index, stageCount, std::ssize(stages), [&](int old, double share) {
      const StageCosts &part = stages[old];
      for (const auto field : llvm::concat<double StageCosts::*const>(perToken, perWeight))
        stage.*field += part.*field * share;
      if (statesRecompute)
        stage.recompute =
            stage.recompute.value_or(0) + part.recompute.value_or(part.forward) * share;
      stage.message = part.message;
    });
  }
  result.timeScale = recutScale(
      timeScale, stageCount, [&](int old) { return stages[old].forward + stages[old].backward; });
  result.memoryScale =
      recutScale(memoryScale, stageCount, [&](int old) { return stages[old].activation; });
  return result;
}

Costs Costs::evened() const {
  Costs result = *this;
  const Costs even = recut(1).recut(static_cast<int>(stages.size()));
  for (const auto &[stage, mean] : llvm::zip(result.stages, even.stages)) {
    stage.forward = mean.forward;
    stage.backwardInput = mean.backwardInput;
    stage.backwardWeight = mean.backwardWeight;
    stage.backward = mean.backward;
    stage.recompute = mean.recompute;
  }
  result.timeScale = even.timeScale;
  return result;
}

Costs Costs::sliced(int slices) const {
  return resized(*this, 1.0 / slices, [&](llvm::ArrayRef<double> factors) {
    std::vector<double> ofPieces;
    for (const double factor : factors)
      ofPieces.insert(ofPieces.end(), slices, factor);
    return ofPieces;
  });
}

Costs Costs::joined(int slices) const {
  return resized(*this, slices, [&](llvm::ArrayRef<double> factors) {
    std::vector<double> means(factors.size() / slices);
    for (const auto &[piece, factor] : llvm::enumerate(factors))
      means[piece / slices] += factor / slices;
    return means;
  });
}

} // namespace schedc
