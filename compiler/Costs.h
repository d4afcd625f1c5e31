// What actions and transfers cost, in the user's own units.
#pragma once

#include "compiler/Schedule.h"
#include "compiler/Units.h"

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
  /// The time of R, if it is not that of F.
  std::optional<double> recompute = {};
  /// What an F keeps for its R.
  double checkpoint = 0;
  /// The stage's whole parameters, and the times to gather them and to reduce their gradients.
  double gathered = 0;
  double gather = 0;
  double reduce = 0;

  bool operator==(const StageCosts &) const = default;
};

/// How microbatches differ: a factor for each.
struct Scale {
  /// No rows if all factors are 1; else one row for all stages, or one for each. A row has one
  /// factor for all microbatches, or one for each.
  std::vector<std::vector<double>> rows;

  bool operator==(const Scale &) const = default;
  bool isUnit() const { return rows.empty(); }

  double of(int stage, int microbatch) const {
    if (isUnit())
      return 1;
    const std::vector<double> &row = rows[rows.size() == 1 ? 0 : stage];
    return row[row.size() == 1 ? 0 : microbatch];
  }
};

struct Costs {
  static constexpr double unlimited = std::numeric_limits<double>::infinity();

  explicit Costs(int stageCount) : stages(stageCount) {}
  bool operator==(const Costs &) const = default;

  std::vector<StageCosts> stages;
  double overlap = 1;
  double latency = 0;
  double bandwidth = unlimited;
  double hostBandwidth = unlimited;
  Scale timeScale;
  Scale memoryScale;
  /// They change how figures are printed, and never the figures.
  Unit timeUnit;
  Unit memoryUnit;

  /// How long `action` occupies its lane.
  double timeOf(Action action) const {
    const StageCosts &stage = stages[action.stage];
    if (action.verb().lane == Lane::Copy)
      return sizeOf(Value::Activation, action) / hostBandwidth;
    if (!computes(action.pass))
      return 0;
    // In the order of `Pass`.
    const std::array times = {stage.forward, stage.backward, stage.backwardInput,
                              stage.backwardWeight, stage.recompute.value_or(stage.forward)};
    return times[static_cast<size_t>(action.pass)] * timeScale.of(action.stage, action.microbatch);
  }

  double timeOf(Cell cell) const {
    const double first = timeOf(cell.front().action);
    return cell.size() == 1 ? first : overlap * (first + timeOf(cell.back().action));
  }

  /// The size of `value` for the stage and the microbatch of `action`.
  double sizeOf(Value value, Action action) const {
    const StageCosts &stage = stages[action.stage];
    // In the order of `Value`.
    const std::array sizes = {0.0, stage.activation, stage.retained, stage.checkpoint};
    return sizes[static_cast<size_t>(value)] * memoryScale.of(action.stage, action.microbatch);
  }

  double sizeOf(Message message) const {
    const int stage = message.earlierStage();
    return stages[stage].message * memoryScale.of(stage, message.producer.microbatch);
  }

  bool hasMessages() const;
  bool transfersTakeTime() const { return bandwidth != unlimited && hasMessages(); }
  bool hasGathers() const;
  bool hasReduces() const;
  /// Whether the scales have a factor for each of so many microbatches.
  bool fits(int microbatches) const;
  bool areMicrobatchesAlike() const { return timeScale.isUnit() && memoryScale.isUnit(); }

  /// The same model cut into `stageCount` stages. Each old stage counts as uniform within, so time
  /// and memory are shared out in proportion, and a cut inside it carries its message.
  Costs recut(int stageCount) const;
  /// The same model, if it could be cut so that every stage took the same time.
  Costs evened() const;
  /// The same model with each microbatch cut into `slices` pieces of equal cost.
  Costs sliced(int slices) const;
  /// The reverse: each `slices` pieces become one microbatch.
  Costs joined(int slices) const;
};

} // namespace schedc
