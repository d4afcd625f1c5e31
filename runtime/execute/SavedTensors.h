// Takes charge of the tensors that autograd saves during one forward.
#pragma once

#include "schedc/Batch.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <functional>

namespace schedc {

/// Autograd calls a Pack with each tensor that it saves, and the result when it wants that back.
using Unpack = std::function<at::Tensor()>;
using Pack = std::function<Unpack(const at::Tensor &)>;

/// Calls `body`, with `pack` in charge of what this thread saves. This is for LibTorch's own
/// engine, which has no hooks for saved tensors: Python's has, and its front end uses those.
void runWithPack(const Pack &pack, llvm::function_ref<void()> body);

/// For a forward that will be recomputed. It keeps nothing, and throws if it is asked for anything.
Pack discardingPack(int stage);

class SavedTensors {
public:
  /// Keeps each tensor's memory as autograd would, and as autograd does refuses to give back one
  /// that has been changed in place. It may outlive this object.
  Pack pack(int stage);

  /// The memory on `device` that nothing refers to but the graph, which is its activation. Weights,
  /// caches and whatever else the trainer holds are not among it.
  std::vector<c10::Storage> ownStorages(c10::Device device) const;

private:
  struct Entry;
  using Entries = std::vector<std::weak_ptr<const Entry>>;

  std::shared_ptr<Entries> entries;
};

} // namespace schedc
