#include "runtime/execute/ActionRunner.h"

#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"

#include <ATen/ThreadLocalState.h>

namespace schedc {
namespace {

/// A backward that a stage may call from any thread, and that runs exactly once.
class OfferedBackward {
public:
  explicit OfferedBackward(std::function<void()> body) : body(std::move(body)) {}

  /// Waits if another thread is running it. It throws for every caller if it has failed.
  void run() {
    const std::scoped_lock lock(mutex);
    try {
      if (body) {
        const at::ThreadLocalStateGuard asOnHost(hostState);
        std::exchange(body, nullptr)();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    if (failure)
      std::rethrow_exception(failure);
  }

  /// The body refers to the caller's variables, which a stage that kept the function must not
  /// reach.
  void withdraw() {
    const std::scoped_lock lock(mutex);
    body = nullptr;
  }

private:
  std::mutex mutex;
  std::function<void()> body;
  std::exception_ptr failure;
  const at::ThreadLocalState hostState;
};

} // namespace

int64_t gradientWritesOf(const Stage &stage) {
  int64_t writes = 0;
  for (const at::Tensor &parameter : stage.parameters)
    if (parameter.is_leaf() && parameter.grad().defined())
      writes += 1 + parameter.grad()._version();
  return writes;
}

ActionRunner::ActionRunner(Group &pipeline, c10::Device device, const std::map<int, Stage> &stages,
                           const Loss &loss, std::shared_ptr<Frontend> frontend,
                           Messenger &messenger)
    : rank(pipeline.self), streams(*pipeline.streams), device(device), stages(stages), loss(loss),
      frontend(frontend ? std::move(frontend) : std::make_shared<Frontend>()), messenger(messenger),
      hostPool(streams) {}

void ActionRunner::beginStep(const StepPlan &stepPlan) {
  plan = &stepPlan;
  isTraining = !plan->program.schedule().isInference();
  forks = llvm::any_of(shape().graph, [](const auto &stage) { return stage.after.size() > 1; });
  withoutGradient.clear();
  for (const auto &[number, stage] : stages) {
    flights[number].resize(shape().microbatches);
    for (const at::Tensor &weight : stage.parameters)
      if (isTraining && weight.requires_grad() && weight.is_leaf() && !weight.grad().defined())
        withoutGradient.push_back(weight);
  }
}

StepResult ActionRunner::endStep() {
  StepResult result{.losses = std::exchange(losses, {})};
  for (auto &[key, outputs] : std::exchange(keptOutputs, {})) {
    result.outputs.resize(shape().microbatches);
    llvm::append_range(result.outputs[key.first], outputs);
  }
  return result;
}

void ActionRunner::run(const Instruction &instruction, Pass pass, CopyTime *copyTime) {
  const Action action = instruction.action();
  Flight &flight = flightOf(action);
  current.microbatch = action.microbatch;
  movedBytes = handedBytes = 0;
  // NOLINTBEGIN(bugprone-unchecked-optional-access): the proof has put an O before each D and L.
  switch (pass) {
  case Pass::Forward:
    forward(instruction);
    break;
  case Pass::Backward:
  case Pass::Input:
    giveGradients(instruction, differentiate(action, pass, flight, takeGradients(instruction)));
    break;
  case Pass::Weight:
    backwardWeight(action);
    break;
  case Pass::Recompute:
    recompute(action);
    break;
  case Pass::Offload:
    movedBytes =
        flight.offload.emplace(flight.saved.ownStorages(device), streams, hostPool, copyTime)
            .bytes();
    break;
  case Pass::Drop:
    flight.offload->drop();
    break;
  case Pass::Load:
    flight.offload->load(copyTime);
    movedBytes = flight.offload->bytes();
    break;
  }
  // NOLINTEND(bugprone-unchecked-optional-access)
  finishAction(action, pass);
}

/// A forward that keeps nothing, or that carries, has a form of its own.
bool ActionRunner::canOverlap(Action forward) const {
  return stages.at(forward.stage).overlapped && !carries(forward.stage) &&
         !plan->program.schedule().has(forward.as(Pass::Recompute));
}

void ActionRunner::runOverlapped(const Instruction &forward, const Instruction &backward) {
  const Action action = backward.action();
  Flight &flight = flightOf(action);
  Tensors gradients = takeGradients(backward);
  const auto offer = std::make_shared<OfferedBackward>(
      [&] { gradients = differentiate(action, action.pass, flight, std::move(gradients)); });
  const auto withdraw = llvm::make_scope_exit([&] { offer->withdraw(); });

  current.microbatch = forward.action().microbatch;
  this->forward(forward, [offer] { offer->run(); });
  offer->run(); // In case the stage has not.
  giveGradients(backward, std::move(gradients));
  finishAction(action, action.pass);
}

void ActionRunner::finishAction(Action action, Pass pass) {
  if (!isTraining || (givesWeightGradient(pass) && givesWeightGradient(action.pass)))
    flights[action.stage][action.microbatch].reset();
  separateFirstGradients(withoutGradient);
}

Messenger::Transfer ActionRunner::transferOf(const Instruction &instruction) {
  const int peer = plan->program->peerOf(instruction);
  Messenger::Transfer transfer{instruction.op == Op::Send, instruction.slot(),
                               kindOf(instruction.message(), peer)};
  // The flight lives until the backward that waits for this receive.
  if (transfer.kind.areGradients && !transfer.isSend)
    transfer.gradients =
        &flightOf(instruction.action()).ports[instruction.peerStage()].gradientSpec;
  return transfer;
}

Messenger::Kind ActionRunner::kindOf(Message message, int peer) const {
  return {message.producer.stage, message.consumer.stage, peer, message.isGradient(),
          plan->facts[message.producer.microbatch].signature};
}

void ActionRunner::take(const Instruction &instruction,
                        llvm::function_ref<void(Payload, const PayloadSpec &, Message)> visit) {
  const int *slot = own().slotsIn(instruction.reads).begin();
  shape().forEachInput(instruction.action(), [&](Message message) {
    if (shape().crossesRanks(message)) {
      visit(messenger.read(*slot), messenger.specIn(*slot), message);
      ++slot;
    } else {
      Flight::Port &port = flightOf(message.consumer).ports[message.producer.stage];
      handedBytes += port.handedSpec.usedBytes();
      visit(std::exchange(port.handed, {}), port.handedSpec, message);
    }
  });
}

const PayloadSpec &ActionRunner::give(Message message, Payload payload, const PayloadSpec &spec,
                                      llvm::ArrayRef<int> &slotsLeft) {
  if (shape().crossesRanks(message)) {
    const int slot = slotsLeft.front();
    slotsLeft = slotsLeft.drop_front();
    movedBytes = spec.bytes();
    return messenger.write(slot, kindOf(message, shape().rankOf(message.consumer)),
                           std::move(payload), spec);
  }
  for (at::Tensor &tensor : payload.tensors)
    tensor = owned(std::move(tensor));
  Flight::Port &port = flightOf(message.consumer).ports[message.producer.stage];
  port.handed = std::move(payload);
  return port.handedSpec = spec;
}

Flight &ActionRunner::flightOf(Action action) {
  std::unique_ptr<Flight> &entry = flights[action.stage][action.microbatch];
  if (!entry)
    entry = std::make_unique<Flight>(int{action.stage});
  return *entry;
}

} // namespace schedc
