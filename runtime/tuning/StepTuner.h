// Gives each training step a program for its own batch: see StepTuning.
//
// One rank, the leader, keeps the cost model and searches. It sends the order and its costs to the
// others, which lower and prove them again. So no search has to repeat on another machine.
#pragma once

#include "runtime/Recorder.h"
#include "runtime/tuning/Coupling.h"
#include "runtime/tuning/Learner.h"
#include "runtime/tuning/StepSearch.h"

namespace schedc {

/// See `StepOptions::sizes`.
MicrobatchSize sizeOfInputs(const Tensors &inputs);
/// Puts the trainer's own `sizes` into `facts`, if there are any.
void replaceSizes(std::vector<MicrobatchFacts> &facts, llvm::ArrayRef<MicrobatchSize> sizes);

/// All ranks of all coupled pipelines make the same calls, within `Mesh::Impl::guard`.
class StepTuner {
public:
  /// `mesh` and `stages` must outlive it. `lowering` has the memory limit.
  StepTuner(Mesh::Impl &mesh, const CompiledSchedule &schedule, const std::map<int, Stage> &stages,
            StepTuning tuning, const RuntimeLowering &lowering);

  llvm::ArrayRef<Group *> coupledGroups() const { return coupling.beyondMesh(); }
  /// What all ranks must have in common.
  std::string terms() const;

  /// The program for the microbatches of `facts`, in the place of `usual`. All ranks get the same
  /// program or the same refusal, which leaves the mesh usable.
  llvm::Expected<ProgramPointer> programFor(const ProvedProgram &usual,
                                            llvm::ArrayRef<MicrobatchFacts> facts);

  /// Whether the next step must be measured, and then given to `learn`.
  bool isLearning() const { return stepsLearnt < options.learningSteps; }
  /// `unsplit` has this rank's stages that have failed to split their backward.
  void learn(const StepPlan &plan, const std::map<int, std::string> &unsplit);

  bool hasModel() const { return stepsLearnt > 0 || options.learningSteps == 0; }
  /// The leader's, as text.
  std::string costModel();
  /// This rank can call it alone. Gives nothing before the first step.
  std::optional<TunedStep> lastStep() const;

private:
  llvm::Expected<StepProgram> search(const ProvedProgram &usual, const std::string &gathered) const;
  llvm::Expected<StepProgram> follow(const Shape &shape, const std::string &decision) const;
  std::vector<bool> wholeStages() const;

  Mesh::Impl &mesh;
  const std::map<int, Stage> &stages;
  const Costs given;
  const RuntimeLowering lowering;
  StepTuning options;
  Coupling coupling;
  /// By stage: whether some rank has declared that it cannot split its backward.
  std::vector<bool> isDeclaredWhole;

  Recorder recorder;
  Learner learner;
  CostModel model;
  int stepsLearnt = 0;
  /// The programs that a device may still be running. The latest comes last.
  std::vector<std::shared_ptr<const StepProgram>> recent;
};

} // namespace schedc
