// B, I and W.

#include "runtime/execute/ActionRunner.h"
#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace schedc {
namespace {

const Frontend::WeightWork *weightWorkOf(Action action, const Frontend &frontend) {
  const auto found = frontend.weightWork.find(action.stage);
  return found == frontend.weightWork.end() ? nullptr : &found->second;
}

} // namespace

/// One for each output of the tape: the sum over the edges that the output went along.
Tensors ActionRunner::takeGradients(const Instruction &instruction) {
  Flight &flight = flightOf(instruction.action());
  if (flight.offload)
    flight.offload->awaitCopy();
  flight.offload.reset();

  Tensors sums = std::exchange(flight.seed, {});
  take(instruction, [&](Payload payload, const PayloadSpec &, Message) {
    for (auto &&[gradient, isAbsent] : llvm::zip(payload.tensors, payload.marks))
      if (isAbsent)
        gradient.reset();
    sums.resize(payload.tensors.size());
    for (auto &&[sum, gradient] : llvm::zip_equal(sums, payload.tensors))
      if (gradient.defined())
        sum = sum.defined() ? sum.add_(gradient) : std::move(gradient);
  });
  llvm::append_range(sums, std::exchange(flight.carriedGradients, {}));
  return sums;
}

/// It touches nothing but its flight and its stage, so it may run beside a forward.
Tensors ActionRunner::differentiate(Action action, Pass pass, Flight &flight, Tensors arrived) {
  const Frontend::WeightWork *work = weightWorkOf(action, *frontend);
  Tensors gradients;
  runBackward([&] {
    gradients = pass == Pass::Input && (!work || work->splitsToo)
                    ? backwardInput(action, flight.tape, std::move(arrived))
                    : flight.tape.backward(std::move(arrived), *frontend);
    if (work && pass == Pass::Input)
      flight.weightWork = work->build();
    else if (work)
      work->build()();
  });
  return gradients;
}

Tensors ActionRunner::backwardInput(Action action, Tape &tape, Tensors arrived) {
  const Stage &stage = stages.at(action.stage);
  const auto reportUnsplit = [&](const std::string &cause) {
    if (action.pass == Pass::Input) // A B that is split for a probe loses nothing.
      unsplit.try_emplace(action.stage, cause);
  };
  if (!stage.splitsBackward && tape.hasInputs()) {
    reportUnsplit("how the stage was declared");
    return tape.backward(std::move(arrived), *frontend);
  }
  const int64_t writes = gradientWritesOf(stage);
  Tensors gradients = tape.backwardInput(std::move(arrived), *frontend);
  if (const Frontend::WeightWork *work = weightWorkOf(action, *frontend);
      work && work->takesOverProducts)
    return gradients;
  const Remainder &left = tape.remainder();
  if (!left.obstacle.empty())
    reportUnsplit(left.obstacle);
  else if (!left.suspect.empty() && gradientWritesOf(stage) != writes)
    reportUnsplit(left.suspect);
  return gradients;
}

void ActionRunner::backwardWeight(Action action) {
  Flight &flight = flightOf(action);
  runBackward([&] {
    flight.tape.backwardWeight(*frontend, [&] { separateFirstGradients(withoutGradient); });
    if (flight.weightWork)
      flight.weightWork();
  });
}

/// `gradients` are in the order of the tape's inputs: edge after edge, and then what was carried.
void ActionRunner::giveGradients(const Instruction &instruction, Tensors gradients) {
  const Action action = instruction.action();
  Flight &flight = flightOf(action);
  auto next = gradients.begin();
  const auto takeNext = [&](size_t count) {
    const auto begin = std::exchange(next, next + static_cast<ptrdiff_t>(count));
    return Tensors(std::make_move_iterator(begin), std::make_move_iterator(next));
  };
  llvm::ArrayRef<int> slots = own().slotsIn(instruction.writes);
  shape().forEachOutput(action, [&](Message message) {
    const PayloadSpec &spec = flight.ports[message.consumer.stage].gradientSpec;
    Payload payload{takeNext(spec.count()), {}};
    for (const at::Tensor &gradient : payload.tensors)
      payload.marks.push_back(!gradient.defined());
    give(message, std::move(payload), spec, slots);
  });
  if (flight.carriedInputs > 0)
    flightOf({action.stage, Pass::Backward, action.microbatch - 1}).carriedGradients =
        takeNext(flight.carriedInputs);
  assert(next == gradients.end() && "a gradient has no edge to go back along");
}

/// A step stands inside the trainer's autocast, but a backward must not: its formulas follow the
/// types that the forward chose.
void ActionRunner::runBackward(llvm::function_ref<void()> body) {
  const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
  frontend->runBackward(body);
}

} // namespace schedc
