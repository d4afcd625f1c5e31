#include "runtime/execute/Executor.h"

#include "runtime/execute/Aliasing.h"
#include "runtime/execute/Ownership.h"
#include "runtime/execute/ProfilerRange.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/ops/full_like.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace schedc {
namespace {

Tensors detached(Tensors tensors) {
  for (at::Tensor &tensor : tensors)
    if (tensor.defined())
      tensor = tensor.detach();
  return tensors;
}

/// A number that grows whenever one of the stage's parameters gets a gradient.
int64_t gradientWritesOf(const Stage &stage) {
  int64_t writes = 0;
  for (const at::Tensor &parameter : stage.parameters)
    writes +=
        parameter.is_leaf() && parameter.grad().defined() ? 1 + parameter.grad()._version() : 0;
  return writes;
}

} // namespace

Executor::Executor(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const Loss &loss,
                   const PipelineOptions &options, Replication &replication)
    : mesh(mesh), streams(*mesh.pipeline.streams), stages(stages), loss(loss), options(options),
      replication(replication),
      frontend(options.frontend ? options.frontend : std::make_shared<Frontend>()),
      messenger(mesh.pipeline, mesh.device, options.dynamicShapes) {}

StepResult Executor::run(const StepPlan &stepPlan) {
  plan = &stepPlan;
  const RankProgram &own = plan->program->ranks[mesh.pipeline.self];
  instructions = own.instructions;
  isTraining = !plan->program.schedule().isInference();
  messenger.beginStep(own);
  withoutGradient.clear();
  for (const auto &[number, stage] : stages) {
    flights[number].resize(plan->program->shape.microbatches);
    backwardsLeft[number] = plan->program->shape.microbatches;
    for (const at::Tensor &weight : stage.parameters)
      if (isTraining && weight.requires_grad() && weight.is_leaf() && !weight.grad().defined())
        withoutGradient.push_back(weight);
  }

  const c10::AutoGradMode gradients(isTraining);
  for (int index = 0; index < std::ssize(instructions); ++index)
    issue(index);
  mesh.join();
  if (plan->measurements)
    mesh.drain();
  messenger.endStep();
  return std::exchange(result, {});
}

void Executor::issue(int index) {
  const Instruction &each = instructions[index];
  mesh.activity = {&*plan->program, mesh.pipeline.self, index};
  mesh.alarm.check();
  const ProfilerRange range(each);
  if (each.waits != none)
    streams.wait(each.stream(), each.waits);

  const bool computes = each.stream() == Stream::Compute;
  if (computes)
    replication.awaitGather(each.action().stage);
  if (!plan->measurements)
    computes ? compute(each, each.action().pass) : communicate(each);
  else if (computes)
    computeMeasured(each, plan->measurements[index]);
  else
    communicateMeasured(each, plan->measurements[index]);

  if (each.records != none)
    streams.record(each.stream(), each.records);
}

void Executor::communicate(const Instruction &each) {
  if (each.op == Op::Gather)
    return replication.gather(each.action().stage);
  if (each.op == Op::Reduce)
    return replication.reduce(each.action().stage);
  const Messenger::Transfer transfer = transferOf(each);
  mesh.communicate(mesh.pipeline, mesh.activity, messenger.jobFor(transfer));
  messenger.markIssued(transfer);
}

void Executor::communicateMeasured(const Instruction &each, Measurement &measurement) {
  Group &group = each.isTransfer() ? mesh.pipeline : replication.groupOf(each.action().stage);
  const auto stamp = [&](double *seconds) {
    mesh.communicate(group, mesh.activity,
                     [&group, seconds] { group.streams->stamp(Stream::Communication, seconds); });
  };
  if (!each.isTransfer())
    group.streams->fence();
  stamp(&measurement.start);
  communicate(each);
  stamp(&measurement.end);
}

void Executor::computeMeasured(const Instruction &each, Measurement &measurement) {
  // Slots count apart from activations, and tensors pass between the two without a copy.
  const auto memoryOutsideSlots = [&] {
    return options.memoryInUse ? options.memoryInUse() - messenger.netBytesWritten() : 0;
  };
  const int64_t before = memoryOutsideSlots();
  writtenBytes = 0;
  streams.stamp(Stream::Compute, &measurement.start);
  Pass pass = each.action().pass;
  if (measurement.isProbe && pass == Pass::Backward) {
    runAction(each, Pass::Input);
    streams.stamp(Stream::Compute, &measurement.inputEnd);
    measurement.inputGrowth = memoryOutsideSlots() - before;
    pass = Pass::Weight;
  } else if (measurement.isProbe && pass == Pass::Input) {
    pass = Pass::Backward;
  }
  compute(each, pass);
  streams.stamp(Stream::Compute, &measurement.end);
  measurement.growth = memoryOutsideSlots() - before;
  measurement.messageBytes = writtenBytes;
}

Messenger::Transfer Executor::transferOf(const Instruction &each) {
  const bool isSend = each.op == Op::Send;
  Messenger::Transfer transfer{isSend, isSend ? each.reads : each.writes,
                               plan->program->peerOf(each), kindOf(Program::producerFor(each))};
  // The flight lives until the backward that waits for this receive.
  if (transfer.kind.areGradients && !isSend)
    transfer.gradients = &flightOf(each.action()).outputGradientLayout;
  return transfer;
}

Messenger::Kind Executor::kindOf(Action producer) const {
  return {producer.stage, producer.pass != Pass::Forward,
          plan->facts[producer.microbatch].signature};
}

void Executor::compute(const Instruction &each, Pass pass) {
  const Action action = each.action();
  if (each.op == Op::Release)
    replication.release(action.stage);
  else if (givesWeightGradient(action.pass) && --backwardsLeft[action.stage] == 0)
    replication.runLastBackward(action.stage, [&] { runAction(each, pass); });
  else
    runAction(each, pass);
}

void Executor::runAction(const Instruction &each, Pass pass) {
  const Action action = each.action();
  microbatch = action.microbatch;
  const auto separate = [&] { separateFirstGradients(withoutGradient); };
  if (pass == Pass::Forward)
    forward(each);
  else if (pass == Pass::Weight)
    runBackward([&] { flightOf(action).tape.backwardWeight(*frontend, separate); });
  else
    backward(each, pass);
  if (!isTraining || (givesWeightGradient(pass) && givesWeightGradient(action.pass)))
    entryOf(action).reset();
  separate();
}

void Executor::forward(const Instruction &each) {
  const Action action = each.action();
  const Batch &batch = plan->microbatches[microbatch];
  Flight &flight = flightOf(action);

  Message inputs = action.stage == 0 ? Message{batch.inputs, {}} : take(each, flight);
  const Layout &arrived = each.reads == none ? flight.handedLayout : messenger.layoutIn(each.reads);
  inputNote = arrived.note;
  outputNote.clear();
  const AliasedInputs aliased(inputs);
  if (action.stage > 0 && isTraining) {
    flight.inputGradientLayout = arrived.gradients();
    for (auto &&[index, input] : llvm::enumerate(inputs.tensors))
      if (arrived.needsGradient(index))
        flight.tape.addInput(input);
  }
  llvm::append_range(inputs.tensors, batch.extras);

  Tensors outputs = stages.at(action.stage).forward(std::exchange(inputs.tensors, {}));
  aliased.checkUnchanged(action.stage);
  if (action.stage == plan->program->shape.stages() - 1) {
    finishLastStage(outputs, flight);
    return aliased.checkUnchanged(action.stage); // The loss may write to them too.
  }
  if (isTraining)
    flight.tape.setOutputs(outputs);
  const Layout layout(outputs, outputNote);
  Marks marks = aliased.marksFor(outputs);
  flight.outputGradientLayout =
      give(each, {std::move(outputs), std::move(marks)}, layout).gradients();
}

void Executor::finishLastStage(const Tensors &outputs, Flight &flight) {
  const size_t count = plan->microbatches.size();
  if (plan->keepsOutputs) {
    result.outputs.resize(count);
    result.outputs[microbatch] = detached(outputs);
  }
  const Tensors &targets = plan->microbatches[microbatch].targets;
  if (!isTraining && (!loss || targets.empty()))
    return;

  if (!loss)
    throwUsage("the last stage needs a loss to train");
  const int64_t progress = isTraining ? progressOfBackward(flight) : 0;
  const at::Tensor value = loss(outputs, targets);
  if (!value.defined() || value.numel() != 1)
    throwUsage("the loss must be one number, but it is {0}", Layout({value}).str());
  result.losses.resize(count);
  result.losses[microbatch] = value.detach();
  if (!isTraining)
    return;
  if (value.requires_grad()) {
    // Scaling the seed, and not the gradients afterwards, leaves what earlier steps added alone.
    flight.tape.setOutputs({value});
    flight.handed.tensors = {at::full_like(value, plan->weights[microbatch] * plan->gradientScale)};
  } else if (progressOfBackward(flight) == progress) {
    throwUsage("the loss of stage {0} has no gradient, so the step would train nothing. Compute it "
               "from the outputs with no detach, item or no_grad on the way, and leave some "
               "weight unfrozen; or evaluate instead",
               plan->program->shape.stages() - 1);
  } else if (plan->weights[microbatch] * plan->gradientScale != 1) {
    throwUsage("the loss of stage {0} ran its own backward, which the step cannot scale. Return "
               "the loss with its gradient; or scale it yourself, and step with Reduction::Sum",
               plan->program->shape.stages() - 1);
  }
}

/// A number that grows when a backward passes through the last stage, as a loss may run its own.
int64_t Executor::progressOfBackward(const Flight &flight) const {
  return flight.tape.hasInputs() ? flight.tape.arrivals()
                                 : gradientWritesOf(stages.rbegin()->second);
}

void Executor::backward(const Instruction &each, Pass pass) {
  const Action action = each.action();
  Flight &flight = flightOf(action);
  Message arrived = take(each, flight);
  for (auto &&[gradient, isAbsent] : llvm::zip(arrived.tensors, arrived.marks))
    if (isAbsent)
      gradient.reset();

  Message gradients;
  runBackward([&] {
    gradients.tensors = pass == Pass::Input
                            ? backwardInput(action, flight.tape, std::move(arrived.tensors))
                            : flight.tape.backward(std::move(arrived.tensors));
  });
  if (action.stage == 0)
    return;
  for (const at::Tensor &gradient : gradients.tensors)
    gradients.marks.push_back(!gradient.defined());
  give(each, std::move(gradients), flight.inputGradientLayout);
}

Tensors Executor::backwardInput(Action action, Tape &tape, Tensors arrived) {
  const Stage &stage = stages.at(action.stage);
  const auto reportUnsplit = [&](const std::string &cause) {
    if (action.pass == Pass::Input) // A B that is split for a probe loses nothing.
      unsplit.try_emplace(action.stage, cause);
  };
  if (!stage.splitsBackward && tape.hasInputs()) {
    reportUnsplit("how the stage was declared");
    return tape.backward(std::move(arrived));
  }
  const int64_t writes = gradientWritesOf(stage);
  Tensors gradients = tape.backwardInput(std::move(arrived), *frontend);
  const Remainder &left = tape.remainder();
  if (!left.obstacle.empty())
    reportUnsplit(left.obstacle);
  else if (!left.suspect.empty() && gradientWritesOf(stage) != writes)
    reportUnsplit(left.suspect);
  return gradients;
}

/// A step stands inside the trainer's autocast, but a backward must not: its formulas follow the
/// types that the forward chose.
void Executor::runBackward(llvm::function_ref<void()> body) {
  const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
  frontend->runBackward(body);
}

Message Executor::take(const Instruction &each, Flight &flight) {
  return each.reads == none ? std::exchange(flight.handed, {}) : messenger.read(each.reads);
}

/// Returns the layout in which the next stage gets the message.
const Layout &Executor::give(const Instruction &each, Message message, const Layout &layout) {
  const Action action = each.action();
  if (each.writes != none) {
    writtenBytes = layout.bytes();
    return messenger.write(each.writes, kindOf(action), std::move(message), layout,
                           plan->program->shape.destinationOf(action));
  }
  for (at::Tensor &tensor : message.tensors)
    tensor = owned(std::move(tensor));
  Flight &next = flightOf(onward(action, 1));
  next.handed = std::move(message);
  return next.handedLayout = layout;
}

std::unique_ptr<Executor::Flight> &Executor::entryOf(Action action) {
  return flights[action.stage][action.microbatch];
}

Executor::Flight &Executor::flightOf(Action action) {
  std::unique_ptr<Flight> &entry = entryOf(action);
  if (!entry)
    entry = std::make_unique<Flight>(int{action.stage});
  return *entry;
}

} // namespace schedc
