// What actions and transfers cost, in the user's own units.
#pragma once

#include "compiler/Schedule.h"

#include <array>
#include <limits>

namespace schedc {

struct StageCosts {
  double forward = 1;
  double backwardInput = 1;
  double backwardWeight = 1;
  double backward = 2;
  /// The size of the stage's output, and so of the gradient that comes back for it.
  double message = 0;
  double activation = 1;
  double retained = 1;
  double staticMemory = 0;

  bool operator==(const StageCosts &) const = default;
};

struct Costs {
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  explicit Costs(int stageCount) : stages(stageCount) {}
  bool operator==(const Costs &) const = default;

  std::vector<StageCosts> stages;
  double overlap = 1;
  double latency = 0;
  double bandwidth = unlimited;

  double timeOf(Action action) const {
    // In the order of `Pass`.
    static constexpr std::array times = {&StageCosts::forward, &StageCosts::backward,
                                         &StageCosts::backwardInput, &StageCosts::backwardWeight};
    return stages[action.stage].*times[static_cast<size_t>(action.pass)];
  }

  double timeOf(Cell cell) const {
    const double first = timeOf(cell.front().action);
    return cell.size() == 1 ? first : overlap * (first + timeOf(cell.back().action));
  }

  /// The size of the tensor that `producer` gives to the next stage on its way.
  double sizeSentBy(Action producer) const {
    return stages[producer.stage - (producer.pass == Pass::Forward ? 0 : 1)].message;
  }

  bool hasMessages() const;
  bool transfersTakeTime() const { return bandwidth != unlimited && hasMessages(); }

  /// The same model cut into `stageCount` stages. Each old stage counts as uniform within, so time
  /// and memory are shared out in proportion, and a cut inside it carries its message.
  Costs recut(int stageCount) const;
};

} // namespace schedc
