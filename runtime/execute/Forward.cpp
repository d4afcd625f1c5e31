// F and R.

#include "runtime/WholeForward.h"
#include "runtime/execute/ActionRunner.h"
#include "runtime/execute/Aliasing.h"
#include "runtime/execute/RandomState.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/full_like.h>

namespace schedc {
namespace {

Tensors detached(Tensors tensors) {
  for (at::Tensor &tensor : tensors)
    if (tensor.defined())
      tensor = tensor.detach();
  return tensors;
}

bool hasNextPiece(const Shape &shape, Action action) {
  return (action.microbatch + 1) % shape.slices != 0;
}

} // namespace

Tensors ActionRunner::ForwardResults::ends() const {
  Tensors all = outputs;
  llvm::append_range(all, llvm::make_second_range(carried));
  return all;
}

bool ActionRunner::carries(int stage) const {
  return shape().slices > 1 && stages.at(stage).forwardSlice;
}

void ActionRunner::forward(const Instruction &instruction, const Backward &overlapped) {
  const Action action = instruction.action();
  const SoundSchedule &schedule = plan->program.schedule();
  Flight &flight = flightOf(action);
  takeInputs(instruction, flight);
  current.isRecomputing = false;

  ForwardResults results;
  const auto call = [&] {
    results = callStage(action, std::exchange(flight.inputs, {}), flight.tape, overlapped);
  };
  {
    const auto lock =
        schedule.uses(Pass::Recompute) ? lockRandomState(streams) : std::unique_lock<std::mutex>();
    if (schedule.has(action.as(Pass::Recompute)))
      results = forwardToDiscard(action, flight);
    else if (schedule.has(action.as(Pass::Offload)))
      frontend->runWithPack(flight.saved.pack(action.stage), call);
    else
      call();
  }
  giveOutputs(instruction, std::move(results));
}

void ActionRunner::takeInputs(const Instruction &instruction, Flight &flight) {
  const Action action = instruction.action();
  ForwardInputs &inputs = flight.inputs;
  if (shape().takesData(action.stage))
    inputs.payload.tensors = plan->microbatches[action.microbatch].inputs;
  take(instruction, [&](Payload payload, const PayloadSpec &spec, Message message) {
    const int from = message.producer.stage;
    flight.ports[from].gradientSpec = spec.gradients();
    inputs.edges.push_back({from, spec.count(), spec.note});
    payload.marks.resize(spec.count());
    for (size_t index = 0; index < spec.count(); ++index) {
      inputs.payload.tensors.push_back(std::move(payload.tensors[index]));
      inputs.payload.marks.push_back(payload.marks[index]);
      inputs.needsGradient.push_back(isTraining && spec.needsGradient(index));
    }
  });
  flight.carriedInputs = inputs.carriedWithGradient.size();
}

/// It builds a graph that saves nothing. With no graph at all, nobody could tell which outputs need
/// a gradient.
ActionRunner::ForwardResults ActionRunner::forwardToDiscard(Action action, Flight &flight) {
  const Batch &batch = plan->microbatches[action.microbatch];
  Tensors uncopied = batch.inputs;
  llvm::append_range(uncopied, llvm::concat<const at::Tensor>(batch.extras, batch.targets));
  llvm::append_range(uncopied, llvm::make_second_range(flight.inputs.carried));
  Checkpoint &checkpoint = flight.checkpoint.emplace(int{action.stage}, stages.at(action.stage),
                                                     *frontend, streams, device, uncopied);

  // A stage may change its inputs in place, so R gets the originals.
  ForwardInputs inputs = flight.inputs;
  for (at::Tensor &tensor : inputs.payload.tensors)
    if (tensor.defined() && !shape().takesData(action.stage))
      tensor = tensor.clone();

  ForwardResults results;
  Tape unused(action.stage);
  frontend->runWithPack(discardingPack(action.stage),
                        [&] { results = callStage(action, std::move(inputs), unused); });
  checkpoint.checkUnchanged();
  return results;
}

void ActionRunner::recompute(Action action) {
  Flight &flight = flightOf(action);
  current.isRecomputing = true;
  const auto again = [&] {
    // Autograd would save a buffer itself, which goes back to its present values after R.
    frontend->runWithPack(flight.saved.pack(action.stage), [&] {
      callStage(action, std::exchange(flight.inputs, {}), flight.tape);
    });
  };
  const std::unique_lock<std::mutex> lock = lockRandomState(streams);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the proof has put an F before it.
  flight.checkpoint->replay(again);
  flight.checkpoint.reset();
}

ActionRunner::ForwardResults ActionRunner::callStage(Action action, ForwardInputs inputs,
                                                     Tape &tape, const Backward &overlapped) {
  const Stage &stage = stages.at(action.stage);
  current.stage = action.stage;
  current.inputEdges = std::move(inputs.edges);
  current.outputNote.clear();
  const AliasedInputs aliased(inputs.payload, current.inputEdges, forks);
  Tensors &tensors = inputs.payload.tensors;
  for (auto &&[tensor, needsGradient] : llvm::zip(tensors, inputs.needsGradient))
    if (needsGradient)
      tape.addInput(tensor);
  for (const std::string &name : inputs.carriedWithGradient) {
    at::Tensor &tensor = inputs.carried.at(name);
    tensor = tensor.detach(); // F and R each give it a history of their own.
    tape.addInput(tensor);
  }
  llvm::append_range(tensors, plan->microbatches[action.microbatch].extras);

  ForwardResults results{.outputs = {}, .marks = {}, .carried = std::move(inputs.carried)};
  if (carries(action.stage))
    results.outputs = stage.forwardSlice(std::exchange(tensors, {}), results.carried);
  else if (overlapped)
    results.outputs = stage.overlapped(std::exchange(tensors, {}), overlapped);
  else
    results.outputs = forwardWhole(stage, std::exchange(tensors, {}));

  std::optional<Checkpoint> &checkpoint = flightOf(action).checkpoint;
  if (checkpoint)
    checkpoint->watch(results.ends());
  if (shape().hasLoss(action.stage)) {
    results.outputs = {lossOf(action, results.outputs, tape)};
    if (checkpoint)
      checkpoint->watch(results.outputs);
  } else {
    results.marks = aliased.marksFor(results.outputs);
  }
  aliased.checkUnchanged(action.stage); // The loss may write to them too.

  if (!hasNextPiece(shape(), action))
    results.carried.clear();
  if (isTraining)
    tape.setOutputs(results.ends());
  return results;
}

/// Undefined if an evaluation has no loss.
at::Tensor ActionRunner::lossOf(Action action, const Tensors &outputs, Tape &tape) {
  const int number = action.stage;
  const int microbatch = action.microbatch;
  const Stage &stage = stages.at(number);
  if (plan->keepsOutputs && !current.isRecomputing)
    keptOutputs[{microbatch, number}] = detached(outputs);
  const Loss &function = stage.loss ? stage.loss : loss;
  const Tensors &targets = plan->microbatches[microbatch].targets;
  if (!isTraining && (!function || targets.empty()))
    return {};
  if (!function)
    throwUsage("{0} needs a loss to train",
               shape().graph.empty() ? "the last stage" : text("stage {0}", number));

  // It grows when a backward passes through the stage, as a loss may run its own.
  const auto progress = [&] {
    return tape.hasInputs() ? tape.arrivals() : gradientWritesOf(stage);
  };
  const int64_t progressBefore = isTraining ? progress() : 0;
  at::Tensor value = function(outputs, targets);
  if (!value.defined() || value.numel() != 1)
    throwUsage("the loss must be one number, but it is {0}", PayloadSpec({value}).str());
  if (!current.isRecomputing) {
    losses.resize(plan->microbatches.size());
    at::Tensor &sum = losses[microbatch];
    sum = sum.defined() ? sum.add(value.detach().reshape_as(sum)) : value.detach();
  }
  if (!isTraining)
    return value;

  const double weight = plan->weights[microbatch] * plan->gradientScale;
  if (value.requires_grad())
    // Scaling the seed, and not the gradients afterwards, leaves what earlier steps added alone.
    flightOf(action).seed = {at::full_like(value, weight)};
  else if (progress() == progressBefore)
    throwUsage("the loss of stage {0} has no gradient, so the step would train nothing. Compute it "
               "from the outputs with no detach, item or no_grad on the way, and leave some "
               "weight unfrozen; or evaluate instead",
               number);
  else if (weight != 1)
    throwUsage("the loss of stage {0} ran its own backward, which the step cannot scale. Return "
               "the loss with its gradient; or scale it yourself, and step with Reduction::Sum",
               number);
  return value;
}

void ActionRunner::giveOutputs(const Instruction &instruction, ForwardResults results) {
  const Action action = instruction.action();
  for (const auto &[name, tensor] : results.carried) {
    ForwardInputs &next = flightOf({action.stage, Pass::Forward, action.microbatch + 1}).inputs;
    next.carried[name] = tensor.defined() ? tensor.detach() : tensor;
    if (isTraining && tensor.defined() && tensor.requires_grad())
      next.carriedWithGradient.insert(name);
  }

  Messages messages;
  shape().forEachOutput(action, [&](Message message) { messages.push_back(message); });
  if (messages.empty())
    return;
  const PayloadSpec spec(results.outputs, current.outputNote);
  llvm::ArrayRef<int> slots = own().slotsIn(instruction.writes);
  for (const Message &message : messages) {
    // The last edge may take the tensors themselves.
    Payload payload{&message == &messages.back() ? std::exchange(results.outputs, {})
                                                 : results.outputs,
                    results.marks};
    flightOf(action).ports[message.consumer.stage].gradientSpec =
        give(message, std::move(payload), spec, slots).gradients();
  }
}

} // namespace schedc
