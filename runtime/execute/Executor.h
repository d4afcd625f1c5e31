// Issues one rank's instructions to its streams. It knows no schedule, device or transport.
#pragma once

#include "runtime/execute/ActionRunner.h"
#include "runtime/replicate/Replication.h"

namespace schedc {

class Executor {
public:
  /// `stages` is by stage number. All arguments must outlive the executor.
  Executor(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const Loss &loss,
           const PipelineOptions &options, Replication &replication);

  /// Issues every instruction, and then has the compute stream wait for the others. On a device the
  /// host does not wait, unless the step is measured. Call it within `Mesh::Impl::guard`, and keep
  /// `plan` alive until that returns.
  StepResult run(const StepPlan &plan);

  CurrentForward &currentForward() { return actions.current; }
  void forgetShapes() { messenger.forgetSpecs(); }
  const std::map<int, std::string> &unsplitStages() const { return actions.unsplitStages(); }

private:
  void issue(int index);
  /// Whether the cell that starts at `index` is one that its stage really overlaps.
  bool isOverlapped(int index) const;
  void issueOverlapped(int first);
  void awaitInputs(const Instruction &instruction);
  void recordEnd(const Instruction &instruction);
  void communicate(const Instruction &instruction);
  void communicateMeasured(const Instruction &instruction, Measurement &measurement);
  /// `pass` is the instruction's own, except in a probe.
  void compute(const Instruction &instruction, Pass pass);
  void computeMeasured(const Instruction &instruction, Measurement &measurement);
  void finishMeasurements();

  Mesh::Impl &mesh;
  Streams &streams;
  const std::map<int, Stage> &stages;
  const PipelineOptions &options;
  Replication &replication;
  Messenger messenger;
  ActionRunner actions;

  // Of the step in progress.
  const StepPlan *plan = nullptr;
  llvm::ArrayRef<Instruction> instructions;
  /// By stage: how many B or W are still to come.
  std::map<int, int> backwardsLeft;
  /// For a measured step, by the index of the instruction.
  std::map<int, CopyTime> copyTimes;
  std::vector<int> overlappedCells;
};

} // namespace schedc
