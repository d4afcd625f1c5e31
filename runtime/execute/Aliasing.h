// Outputs that share memory reach the next stage as separate copies. That makes no difference
// unless the stage writes to one of them, which in the unsplit model would change the other too.
#pragma once

#include "runtime/execute/Messenger.h"

namespace schedc {

/// Watches one forward.
class AliasedInputs {
public:
  /// Call it before `inputs` get a history.
  explicit AliasedInputs(Message &inputs);

  /// Throws if `stage` has written to one.
  void checkUnchanged(int stage) const;
  /// Marks the outputs that share memory in the unsplit model.
  Marks marksFor(const Tensors &outputs) const;

private:
  struct Watched {
    size_t index;
    at::Tensor tensor;
    int64_t version;
  };

  std::vector<Watched> watched;
};

} // namespace schedc
