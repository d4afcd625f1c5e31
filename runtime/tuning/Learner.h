// Makes a cost model from measured steps.
#pragma once

#include "runtime/execute/ActionRunner.h"
#include "runtime/tuning/CostModel.h"

namespace schedc {

/// What one action has cost. Ranks send these to each other.
struct Observation {
  Action action;
  MicrobatchSize size;
  double seconds = 0;
  /// What the stage holds for the microbatch afterwards, in bytes, and the size of its output.
  Value value = Value::Nothing;
  double held = 0;
  double message = 0;
  bool splitsBackward = true;
};

/// Those of one rank's measured step. `unsplit` are its stages that cannot split their backward.
std::vector<Observation> observationsOf(const StepPlan &plan, int rank,
                                        const std::map<int, std::string> &unsplit);

class Learner {
public:
  explicit Learner(int stages) : times(stages) { learnt.stages.resize(stages); }

  /// `profile` has that step's costs that depend on no size.
  void addStep(llvm::ArrayRef<Observation> observations, const Costs &profile);
  const CostModel &model() const { return learnt; }

private:
  struct Times {
    /// The first step allocates and compiles, so its times serve only until there are others.
    std::vector<Sample> cold;
    std::vector<Sample> warm;
  };

  CostModel learnt;
  /// By stage and pass.
  std::vector<std::array<Times, timedPasses>> times;
  std::vector<double> latencies;
  bool isFirstStep = true;
};

} // namespace schedc
