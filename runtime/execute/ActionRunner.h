// What each verb does. A new verb is a case of `ActionRunner::run`.
#pragma once

#include "compiler/proof/ProveProgram.h"
#include "runtime/control/Agreement.h"
#include "runtime/execute/Flight.h"

namespace schedc {

/// What became of one instruction in a measured step.
struct Measurement {
  double start = 0;
  double end = 0;
  /// For compute: how much more memory is in use after it, and the size of the message that it
  /// wrote or of the activation that it copied.
  int64_t growth = 0;
  int64_t messageBytes = 0;
  /// What it took from stages of the same rank. That was in use before, so it is not in `growth`.
  int64_t handedBytes = 0;
  /// Set before the step, to time a backward in the form that the program does not use. A B then
  /// runs as I and W. An I runs as B, which leaves its W empty.
  bool isProbe = false;
  /// For a B that is a probe: `end` and `growth` as they stood after its I.
  double inputEnd = 0;
  int64_t inputGrowth = 0;
  /// It is half of a cell that its stage overlapped, so its time is not its own.
  bool isOverlapped = false;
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

/// What a stage may ask about the forward that is running.
struct CurrentForward {
  int stage = 0;
  int microbatch = 0;
  bool isRecomputing = false;
  std::vector<InputEdge> inputEdges;
  std::string outputNote;
};

/// Runs on the compute stream. Its arguments must outlive it.
class ActionRunner {
public:
  ActionRunner(Group &pipeline, c10::Device device, const std::map<int, Stage> &stages,
               const Loss &loss, std::shared_ptr<Frontend> frontend, Messenger &messenger);

  void beginStep(const StepPlan &stepPlan);
  StepResult endStep();

  /// `pass` is the instruction's own, except in a probe. `copyTime` is for a measured O or L.
  void run(const Instruction &instruction, Pass pass, CopyTime *copyTime = nullptr);
  /// Whether the stage of `forward` has a function that overlaps it with a backward.
  bool canOverlap(Action forward) const;
  void runOverlapped(const Instruction &forward, const Instruction &backward);

  Messenger::Transfer transferOf(const Instruction &instruction);

  /// The stages whose I has had to do W's work, each with the cause.
  const std::map<int, std::string> &unsplitStages() const { return unsplit; }

  CurrentForward current;
  /// Of the latest action: see `Measurement::messageBytes` and `handedBytes`.
  int64_t movedBytes = 0;
  int64_t handedBytes = 0;

private:
  using Backward = std::function<void()>;

  struct ForwardResults {
    /// The loss alone, for a stage that has one.
    Tensors outputs;
    Marks marks;
    Carried carried;

    /// Where the graph ends: the outputs, and then what is carried.
    Tensors ends() const;
  };

  // In Forward.cpp.
  void forward(const Instruction &instruction, const Backward &overlapped = {});
  void recompute(Action action);
  void takeInputs(const Instruction &instruction, Flight &flight);
  ForwardResults forwardToDiscard(Action action, Flight &flight);
  ForwardResults callStage(Action action, ForwardInputs inputs, Tape &tape,
                           const Backward &overlapped = {});
  at::Tensor lossOf(Action action, const Tensors &outputs, Tape &tape);
  void giveOutputs(const Instruction &instruction, ForwardResults results);
  bool carries(int stage) const;

  // In Backward.cpp.
  Tensors takeGradients(const Instruction &instruction);
  Tensors differentiate(Action action, Pass pass, Flight &flight, Tensors arrived);
  Tensors backwardInput(Action action, Tape &tape, Tensors arrived);
  void backwardWeight(Action action);
  void giveGradients(const Instruction &instruction, Tensors gradients);
  void runBackward(llvm::function_ref<void()> body);

  /// Calls `visit` with each Payload that comes to `instruction`, its PayloadSpec and its Message.
  void take(const Instruction &instruction,
            llvm::function_ref<void(Payload, const PayloadSpec &, Message)> visit);
  /// `slotsLeft` are the instruction's for this message and the later ones. Returns the spec in
  /// which the consumer gets the payload.
  const PayloadSpec &give(Message message, Payload payload, const PayloadSpec &spec,
                          llvm::ArrayRef<int> &slotsLeft);
  void finishAction(Action action, Pass pass);
  Messenger::Kind kindOf(Message message, int peer) const;
  Flight &flightOf(Action action);
  const Shape &shape() const { return plan->program->shape; }
  const RankProgram &own() const { return plan->program->ranks[rank]; }

  const int rank;
  Streams &streams;
  const c10::Device device;
  const std::map<int, Stage> &stages;
  const Loss &loss;
  const std::shared_ptr<Frontend> frontend;
  Messenger &messenger;
  HostPool hostPool;
  /// By stage and microbatch.
  std::map<int, std::vector<std::unique_ptr<Flight>>> flights;
  std::map<int, std::string> unsplit;

  // Of the step in progress.
  const StepPlan *plan = nullptr;
  bool isTraining = false;
  /// Some stage has several edges out.
  bool forks = false;
  /// The parameters that have no gradient yet.
  Tensors withoutGradient;
  Tensors losses;
  /// By microbatch and stage.
  std::map<std::pair<int, int>, Tensors> keptOutputs;
};

/// A number that grows whenever one of the stage's parameters gets a gradient.
int64_t gradientWritesOf(const Stage &stage);

} // namespace schedc
