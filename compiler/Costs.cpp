#include "compiler/Costs.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

bool Costs::hasMessages() const {
  return llvm::any_of(stages, [](const StageCosts &stage) { return stage.message > 0; });
}

Costs Costs::recut(int stageCount) const {
  static constexpr std::array additive = {&StageCosts::forward,        &StageCosts::backwardInput,
                                          &StageCosts::backwardWeight, &StageCosts::backward,
                                          &StageCosts::activation,     &StageCosts::retained,
                                          &StageCosts::staticMemory};

  Costs result = *this;
  result.stages.resize(stageCount);
  // On a ruler of oldCount x stageCount ticks, every cut of either kind falls on a tick.
  const int64_t oldLength = stageCount;
  const int64_t newLength = std::ssize(stages);
  for (int64_t index = 0; index < stageCount; ++index) {
    StageCosts &stage = result.stages[index];
    for (const auto field : additive)
      stage.*field = 0;
    const int64_t begin = index * newLength;
    const int64_t end = begin + newLength;
    for (int64_t old = begin / oldLength; old * oldLength < end; ++old) {
      const int64_t ticks = std::min(end, (old + 1) * oldLength) - std::max(begin, old * oldLength);
      const double share = static_cast<double>(ticks) / static_cast<double>(oldLength);
      for (const auto field : additive)
        stage.*field += stages[old].*field * share;
      stage.message = stages[old].message;
    }
  }
  return result;
}

} // namespace schedc
