// Issues one rank's instructions to its streams. It knows no schedule, device or transport.
#pragma once

#include "compiler/proof/ProveProgram.h"
#include "runtime/control/Agreement.h"
#include "runtime/execute/Messenger.h"
#include "runtime/execute/Tape.h"
#include "runtime/replicate/Replication.h"
#include "schedc/Pipeline.h"

namespace schedc {

/// What became of one instruction in a measured step.
struct Measurement {
  double start = 0;
  double end = 0;
  /// For compute: how much more memory is in use after it, and the size of the message it wrote.
  int64_t growth = 0;
  int64_t messageBytes = 0;
  /// Set before the step, to time a backward in the form that the program does not use. A B then
  /// runs as I and W. An I runs as B, which leaves its W empty.
  bool isProbe = false;
  /// For a B that is a probe: `end` and `growth` as they stood after its I.
  double inputEnd = 0;
  int64_t inputGrowth = 0;
};

struct StepPlan {
  const ProvedProgram &program;
  const std::vector<Batch> &microbatches;
  std::vector<MicrobatchFacts> facts;
  /// How much each microbatch's loss counts in this replica's, and that in the gradients.
  std::vector<double> weights;
  double gradientScale;
  bool keepsOutputs;
  /// Null, or one for each instruction.
  Measurement *measurements;
};

class Executor {
public:
  /// `stages` is by stage number. All arguments must outlive the executor.
  Executor(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const Loss &loss,
           const PipelineOptions &options, Replication &replication);

  /// Issues every instruction, and then has the compute stream wait for the others. On a device the
  /// host does not wait, unless the step is measured. Call it within `Mesh::Impl::guard`, and keep
  /// `plan` alive until that returns.
  StepResult run(const StepPlan &plan);

  int currentMicrobatch() const { return microbatch; }
  void forgetShapes() { messenger.forgetLayouts(); }
  /// The stages whose I has had to do W's work, each with the cause.
  const std::map<int, std::string> &unsplitStages() const { return unsplit; }

  /// Of the forward in progress.
  std::string inputNote;
  std::string outputNote;

private:
  /// A stage's part in a microbatch, from the first that is known of it to its B or W.
  struct Flight {
    explicit Flight(int stage) : tape(stage) {}

    /// Outputs or gradients that a stage of this same rank has handed over, or the loss's gradient.
    Message handed;
    Layout handedLayout;
    Tape tape;
    Layout inputGradientLayout;
    Layout outputGradientLayout;
  };

  void issue(int index);
  void communicate(const Instruction &each);
  void communicateMeasured(const Instruction &each, Measurement &measurement);
  void computeMeasured(const Instruction &each, Measurement &measurement);
  void runAction(const Instruction &each, Pass pass);
  Messenger::Transfer transferOf(const Instruction &each);
  /// `pass` is the instruction's own, except in a probe.
  void compute(const Instruction &each, Pass pass);
  void forward(const Instruction &each);
  void finishLastStage(const Tensors &outputs, Flight &flight);
  int64_t progressOfBackward(const Flight &flight) const;
  void backward(const Instruction &each, Pass pass);
  Tensors backwardInput(Action action, Tape &tape, Tensors arrived);
  void runBackward(llvm::function_ref<void()> body);
  Message take(const Instruction &each, Flight &flight);
  const Layout &give(const Instruction &each, Message message, const Layout &layout);
  Messenger::Kind kindOf(Action producer) const;
  std::unique_ptr<Flight> &entryOf(Action action);
  Flight &flightOf(Action action);

  Mesh::Impl &mesh;
  Streams &streams;
  const std::map<int, Stage> &stages;
  const Loss &loss;
  const PipelineOptions &options;
  Replication &replication;
  const std::shared_ptr<Frontend> frontend;
  Messenger messenger;
  std::map<int, std::vector<std::unique_ptr<Flight>>> flights;
  std::map<int, std::string> unsplit;

  // Of the step in progress.
  const StepPlan *plan = nullptr;
  llvm::ArrayRef<Instruction> instructions;
  bool isTraining = false;
  int microbatch = 0;
  /// The parameters that have none yet.
  Tensors withoutGradient;
  /// By stage: how many B or W are still to come.
  std::map<int, int> backwardsLeft;
  int64_t writtenBytes = 0;
  StepResult result;
};

} // namespace schedc
