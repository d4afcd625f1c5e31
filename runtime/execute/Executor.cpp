#include "runtime/execute/Executor.h"

#include "compiler/ProfilerNames.h"
#include "runtime/execute/ProfilerRange.h"

#include <c10/core/GradMode.h>

#include <numeric>

namespace schedc {

Executor::Executor(Mesh::Impl &mesh, const std::map<int, Stage> &stages, const Loss &loss,
                   const PipelineOptions &options, Replication &replication)
    : mesh(mesh), streams(*mesh.pipeline.streams), stages(stages), options(options),
      replication(replication), messenger(mesh.pipeline, mesh.device, options.dynamicShapes),
      actions(mesh.pipeline, mesh.device, stages, loss, options.frontend, messenger) {}

StepResult Executor::run(const StepPlan &stepPlan) {
  plan = &stepPlan;
  const RankProgram &own = plan->program->ranks[mesh.pipeline.self];
  instructions = own.instructions;
  messenger.beginStep(own);
  actions.beginStep(*plan);
  for (const auto &[number, stage] : stages)
    for (const Copy &copy : plan->program->shape.copiesOf(number))
      if (copy.rank == mesh.pipeline.self)
        backwardsLeft[number] = copy.end - copy.begin;

  const c10::AutoGradMode gradients(!plan->program.schedule().isInference());
  for (int index = 0; index < std::ssize(instructions); ++index) {
    mesh.activity = {&*plan->program, mesh.pipeline.self, index};
    mesh.alarm.check();
    if (isOverlapped(index))
      issueOverlapped(index++);
    else
      issue(index);
  }
  mesh.join();
  if (plan->measurements)
    finishMeasurements();
  messenger.endStep();
  return actions.endStep();
}

void Executor::issue(int index) {
  const Instruction &instruction = instructions[index];
  awaitInputs(instruction);
  const ProfilerRange range(instruction);
  const bool isCompute = instruction.stream() == Stream::Compute;
  if (!plan->measurements)
    isCompute ? compute(instruction, instruction.action().pass) : communicate(instruction);
  else if (isCompute)
    computeMeasured(instruction, plan->measurements[index]);
  else
    communicateMeasured(instruction, plan->measurements[index]);
  recordEnd(instruction);
}

bool Executor::isOverlapped(int index) const {
  if (!instructions[index].step.joinsNext)
    return false;
  // A probe times its backward alone.
  if (plan->measurements &&
      (plan->measurements[index].isProbe || plan->measurements[index + 1].isProbe))
    return false;
  const Action first = instructions[index].action();
  return actions.canOverlap(first.pass == Pass::Forward ? first : instructions[index + 1].action());
}

void Executor::issueOverlapped(int first) {
  const llvm::ArrayRef<Instruction> cell = instructions.slice(first, 2);
  const bool isForwardFirst = cell.front().action().pass == Pass::Forward;
  const Instruction &forward = isForwardFirst ? cell.front() : cell.back();
  const Instruction &backward = isForwardFirst ? cell.back() : cell.front();
  for (const Instruction &instruction : cell)
    awaitInputs(instruction);
  const ProfilerRange outer(cell.front());
  const ProfilerRange inner(cell.back());
  if (plan->measurements) {
    overlappedCells.push_back(first);
    streams.stamp(Stream::Compute, &plan->measurements[first].start);
  }
  actions.runOverlapped(forward, backward);
  if (plan->measurements)
    streams.stamp(Stream::Compute, &plan->measurements[first + 1].end);
  // Its gradients are reduced after it, and not within it: it may have run on another thread.
  if (givesWeightGradient(backward.action().pass))
    --backwardsLeft[backward.action().stage];
  for (const Instruction &instruction : cell)
    recordEnd(instruction);
}

void Executor::awaitInputs(const Instruction &instruction) {
  if (instruction.waits != none) {
    std::optional<ProfilerRange> range;
    if (instruction.stream() == Stream::Compute)
      range.emplace([] { return inputWaitName.str(); });
    streams.wait(instruction.stream(), instruction.waits);
  }
  if (instruction.stream() == Stream::Compute && computes(instruction.action().pass))
    replication.awaitGather(instruction.action().stage);
}

void Executor::recordEnd(const Instruction &instruction) {
  if (instruction.records != none)
    streams.record(instruction.stream(), instruction.records);
}

void Executor::communicate(const Instruction &instruction) {
  if (instruction.op == Op::Gather)
    return replication.gather(instruction.action().stage);
  if (instruction.op == Op::Reduce)
    return replication.reduce(instruction.action().stage);
  const Messenger::Transfer transfer = actions.transferOf(instruction);
  mesh.communicate(mesh.pipeline, mesh.activity, messenger.jobFor(transfer));
  messenger.markIssued(transfer);
}

void Executor::communicateMeasured(const Instruction &instruction, Measurement &measurement) {
  Group &group =
      instruction.isTransfer() ? mesh.pipeline : replication.groupOf(instruction.action().stage);
  const auto stamp = [&](double *seconds) {
    mesh.communicate(group, mesh.activity,
                     [&group, seconds] { group.streams->stamp(Stream::Communication, seconds); });
  };
  if (!instruction.isTransfer())
    group.streams->fence();
  stamp(&measurement.start);
  communicate(instruction);
  stamp(&measurement.end);
}

void Executor::compute(const Instruction &instruction, Pass pass) {
  const Action action = instruction.action();
  if (instruction.op == Op::Release)
    replication.release(action.stage);
  else if (givesWeightGradient(action.pass) && --backwardsLeft[action.stage] == 0)
    replication.runLastBackward(action.stage, [&] { actions.run(instruction, pass); });
  else
    actions.run(instruction, pass);
}

void Executor::computeMeasured(const Instruction &instruction, Measurement &measurement) {
  Pass pass = instruction.action().pass;
  if (instruction.lane() == Lane::Copy) {
    actions.run(instruction, pass,
                &copyTimes[static_cast<int>(&instruction - instructions.data())]);
    measurement.messageBytes = actions.movedBytes;
    return;
  }
  // Slots count apart from activations, and tensors pass between the two without a copy.
  const auto memoryOutsideSlots = [&] {
    return options.memoryInUse ? options.memoryInUse() - messenger.netBytesWritten() : 0;
  };
  const int64_t before = memoryOutsideSlots();
  streams.stamp(Stream::Compute, &measurement.start);
  if (measurement.isProbe && pass == Pass::Backward) {
    actions.run(instruction, Pass::Input);
    streams.stamp(Stream::Compute, &measurement.inputEnd);
    measurement.inputGrowth = memoryOutsideSlots() - before;
    pass = Pass::Weight;
  } else if (measurement.isProbe && pass == Pass::Input) {
    pass = Pass::Backward;
  }
  compute(instruction, pass);
  streams.stamp(Stream::Compute, &measurement.end);
  measurement.growth = memoryOutsideSlots() - before;
  measurement.messageBytes = actions.movedBytes;
  measurement.handedBytes = actions.handedBytes;
}

void Executor::finishMeasurements() {
  mesh.drain();
  Measurement *measurements = plan->measurements;
  for (const auto &[index, time] : std::exchange(copyTimes, {})) {
    measurements[index].start = time.start;
    measurements[index].end = time.end;
  }
  // Nothing tells the halves of such a cell apart, so they share its time.
  for (const int first : std::exchange(overlappedCells, {})) {
    Measurement &one = measurements[first];
    Measurement &other = measurements[first + 1];
    one.end = other.start = std::midpoint(one.start, other.end);
    one.isOverlapped = other.isOverlapped = true;
  }
}

} // namespace schedc
