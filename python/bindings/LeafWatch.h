// Finds the leaves that get a gradient in a step, whichever backward gives it to them.
#pragma once

#include "schedc/Batch.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <ATen/record_function.h>

#include <functional>

namespace schedc {

/// While it lives, it watches the backwards that this thread starts, and those that they start.
/// It needs the GIL to be made.
class LeafWatch {
public:
  /// Called just before `leaf` gets a gradient. Returns whether to call it for that leaf again.
  using Listener = std::function<bool(const at::Tensor &leaf)>;

  /// It passes over the leaves in `known`. The caller keeps alive all that it passes over.
  LeafWatch(const Tensors &known, Listener listener);
  ~LeafWatch();
  LeafWatch(const LeafWatch &) = delete;
  LeafWatch &operator=(const LeafWatch &) = delete;

  /// Whether the listener would be called for `leaf`.
  bool watches(const at::Tensor &leaf) const;
  /// Throws what the listener threw, which autograd would have swallowed.
  void rethrow() const;

private:
  struct State;

  static std::unique_ptr<at::ObserverContext> beforeNode(const at::RecordFunction &);

  const std::shared_ptr<State> state;
  const at::impl::ThreadLocalPythonObjects outside;
  const at::RecordFunctionGuard enablesCallbacks;
  const at::CallbackHandle callback;
};

} // namespace schedc
