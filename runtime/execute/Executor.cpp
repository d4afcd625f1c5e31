#include "runtime/execute/Executor.h"

#include <ATen/ops/full_like.h>
#include <c10/core/GradMode.h>

namespace schedc {
namespace {

Tensors detached(Tensors tensors) {
  for (at::Tensor &tensor : tensors)
    if (tensor.defined())
      tensor = tensor.detach();
  return tensors;
}

} // namespace

Executor::Executor(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const Loss &loss,
                   const PipelineOptions &options, Replication &replication)
    : mesh(mesh), streams(*mesh.streams), stages(stages), loss(loss), options(options),
      replication(replication), messenger(mesh.pipeline, streams, options.dynamicShapes) {}

StepResult Executor::run(const StepPlan &stepPlan) {
  plan = &stepPlan;
  const RankProgram &own = plan->program->ranks[mesh.pipeline.self];
  instructions = own.instructions;
  isTraining = !plan->program.schedule().isInference();
  messenger.reserve(own.slots);
  for (const auto &[number, stage] : stages)
    flights[number].resize(plan->program->shape.microbatches);

  const c10::AutoGradMode gradients(isTraining);
  // Slots and shards were last used by the previous step's compute and the optimizer.
  streams.fence();
  for (int index = 0; index < std::ssize(instructions); ++index)
    issue(index);
  streams.drain();
  messenger.dropOutgrown();
  return std::exchange(result, {});
}

void Executor::issue(int index) {
  const Instruction &each = instructions[index];
  mesh.activity = {&*plan->program, mesh.pipeline.self, index};
  mesh.alarm.check();
  if (each.waits != none)
    streams.wait(each.stream(), each.waits);

  if (each.stream() == Stream::Communication) {
    communicate(index);
  } else if (!plan->measurements) {
    compute(each);
  } else {
    Measurement &measurement = plan->measurements[index];
    const int64_t before = options.memoryInUse ? options.memoryInUse() : 0;
    writtenBytes = 0;
    streams.stamp(Stream::Compute, &measurement.start);
    compute(each);
    streams.stamp(Stream::Compute, &measurement.end);
    measurement.growth = options.memoryInUse ? options.memoryInUse() - before : 0;
    measurement.messageBytes = writtenBytes;
  }

  if (each.records != none)
    streams.record(each.stream(), each.records);
}

void Executor::communicate(int index) {
  const Instruction &each = instructions[index];
  // A measured transfer keeps to its place, so that its times are its own.
  if (each.isTransfer() && !plan->measurements)
    if (Transport::Ending ending = messenger.beginEarly(transferOf(each)))
      return mesh.communicateLazily(mesh.activity, std::move(ending));

  const int stage = each.action().stage;
  std::function<void()> job = each.op == Op::Gather   ? replication.gather(stage)
                              : each.op == Op::Reduce ? replication.reduce(stage)
                                                      : messenger.jobFor(transferOf(each));
  if (plan->measurements)
    job = [this, job = std::move(job), measurement = &plan->measurements[index]] {
      streams.stamp(Stream::Communication, &measurement->start);
      job();
      streams.stamp(Stream::Communication, &measurement->end);
    };
  mesh.communicate(mesh.activity, std::move(job));
}

Messenger::Transfer Executor::transferOf(const Instruction &each) {
  const Action producer = Program::producerFor(each);
  const bool isSend = each.op == Op::Send;
  Messenger::Transfer transfer{isSend, isSend ? each.reads : each.writes,
                               plan->program->peerOf(each)};
  if (producer.pass == Pass::Forward) {
    transfer.boundary = producer.stage;
    transfer.signature = plan->facts[producer.microbatch].signature;
  } else if (!isSend) {
    // The flight lives until the backward that waits for this receive.
    transfer.gradients = &flightOf(each.action()).gradientLayout;
  }
  return transfer;
}

void Executor::compute(const Instruction &each) {
  const Action action = each.action();
  microbatch = action.microbatch;
  if (each.op == Op::Release)
    return replication.release(action.stage);
  if (action.pass == Pass::Forward)
    forward(each);
  else if (action.pass == Pass::Weight)
    flightOf(action).tape.backwardWeight();
  else
    backward(each);
  if (!isTraining || givesWeightGradient(action.pass))
    entryOf(action).reset();
}

void Executor::forward(const Instruction &each) {
  const Action action = each.action();
  const Batch &batch = plan->microbatches[microbatch];
  Flight &flight = flightOf(action);

  Tensors inputs = action.stage == 0 ? batch.inputs : take(each, flight);
  const Layout &arrived = each.reads == none ? flight.handedLayout : messenger.layoutIn(each.reads);
  inputNote = arrived.note;
  outputNote.clear();
  for (size_t index = 0; index < inputs.size() && action.stage > 0 && isTraining; ++index)
    if (arrived.needsGradient(index))
      flight.tape.addInput(inputs[index]);
  inputs.insert(inputs.end(), batch.extras.begin(), batch.extras.end());

  Tensors outputs = stages.at(action.stage).forward(inputs);
  if (action.stage == plan->program->shape.stages() - 1)
    return finishLastStage(outputs, flight);
  const Layout layout(outputs, outputNote);
  if (isTraining) {
    flight.tape.setOutputs(outputs);
    flight.gradientLayout = layout.gradients();
  }
  give(each, std::move(outputs), layout);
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
  const at::Tensor value = loss(outputs, targets);
  if (!value.defined() || value.numel() != 1)
    throwUsage("the loss must be one number, but it is {0}", Layout({value}).str());
  result.losses.resize(count);
  result.losses[microbatch] = value.detach();
  if (!isTraining || !value.requires_grad())
    return;
  // Scaling the seed, and not the gradients afterwards, leaves what earlier steps added alone.
  flight.tape.setOutputs({value});
  flight.handed = {at::full_like(value, plan->weights[microbatch] * plan->gradientScale)};
}

void Executor::backward(const Instruction &each) {
  const Action action = each.action();
  Flight &flight = flightOf(action);
  const Tensors arrived = take(each, flight);
  const Tensors gradients =
      action.pass == Pass::Input
          ? flight.tape.backwardInput(arrived, stages.at(action.stage).splitsBackward)
          : flight.tape.backward(arrived);
  if (!flight.tape.unsplittable().empty() && !std::exchange(hasWarnedOfWholeBackward, true)) {
    TORCH_WARN(text("stage {0} cannot split its backward, because of {1}: its I does the whole "
                    "backward, and its W nothing. A schedule with whole backwards, such as "
                    "interleaved-1f1b, may be faster.",
                    action.stage, flight.tape.unsplittable()));
  }
  if (action.stage > 0)
    give(each, gradients, Layout(gradients));
}

Tensors Executor::take(const Instruction &each, Flight &flight) {
  return each.reads == none ? std::exchange(flight.handed, {}) : messenger.read(each.reads);
}

void Executor::give(const Instruction &each, Tensors tensors, const Layout &layout) {
  if (each.writes != none) {
    writtenBytes = messenger.write(each.writes, tensors, layout);
    return;
  }
  Flight &next = flightOf(onward(each.action(), 1));
  next.handedLayout = layout;
  next.handed = detached(std::move(tensors));
}

std::unique_ptr<Executor::Flight> &Executor::entryOf(Action action) {
  return flights[action.stage][action.microbatch];
}

Executor::Flight &Executor::flightOf(Action action) {
  std::unique_ptr<Flight> &entry = entryOf(action);
  if (!entry)
    entry = std::make_unique<Flight>();
  return *entry;
}

} // namespace schedc
