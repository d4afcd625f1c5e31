// Walking the graph would miss a side loss's own backward and a reentrant checkpoint's. The
// profiler's callback sees every node that runs, and follows the engine to its threads.

#include "python/bindings/LeafWatch.h"

#include "llvm/ADT/DenseSet.h"

#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace schedc {
namespace {

using PythonStash = at::impl::ThreadLocalPythonObjects;

const std::string stashKey = "schedc.leaves";

} // namespace

/// The callback has no argument of ours. So its state poses as a Python object, in the one stash
/// that the engine carries to its threads.
struct LeafWatch::State : c10::SafePyObject {
  explicit State(Listener listener)
      : SafePyObject(Py_NewRef(Py_None), getPyInterpreter()), listener(std::move(listener)) {}

  const Listener listener;
  std::mutex mutex;
  llvm::DenseSet<const void *> known;
  std::exception_ptr failure;
};

LeafWatch::LeafWatch(const Tensors &known, Listener listener)
    : state(std::make_shared<State>(std::move(listener))), outside(PythonStash::get_state()),
      callback(at::addThreadLocalCallback(
          at::RecordFunctionCallback(beforeNode).scopes({at::RecordScope::BACKWARD_FUNCTION}))) {
  for (const at::Tensor &leaf : known)
    state->known.insert(leaf.unsafeGetTensorImpl());
  PythonStash::set(stashKey, state);
}

LeafWatch::~LeafWatch() {
  at::removeCallback(callback);
  PythonStash::set_state(outside);
}

bool LeafWatch::watches(const at::Tensor &leaf) const {
  const std::lock_guard lock(state->mutex);
  return !state->known.contains(leaf.unsafeGetTensorImpl());
}

void LeafWatch::rethrow() const {
  if (state->failure)
    std::rethrow_exception(state->failure);
}

std::unique_ptr<at::ObserverContext> LeafWatch::beforeNode(const at::RecordFunction &) {
  const auto node = torch::autograd::get_current_node();
  if (!node || typeid(*node.get()) != typeid(torch::autograd::AccumulateGrad))
    return nullptr;
  const at::Tensor &leaf = static_cast<torch::autograd::AccumulateGrad &>(*node).variable;
  auto &state = static_cast<State &>(*PythonStash::get(stashKey));
  const std::lock_guard lock(state.mutex);
  try {
    if (!state.known.contains(leaf.unsafeGetTensorImpl()) && !state.listener(leaf))
      state.known.insert(leaf.unsafeGetTensorImpl());
  } catch (...) {
    state.failure = std::current_exception();
  }
  return nullptr;
}

} // namespace schedc
