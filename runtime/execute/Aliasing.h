// Outputs that share memory reach the next stage as separate copies. That makes no difference
// unless the stage writes to one of them, which in the unsplit model would change the other too.
// The same goes for one output that travels along two edges.
#pragma once

#include "runtime/execute/Messenger.h"
#include "schedc/Stage.h"

namespace schedc {

/// Watches one forward.
class AliasedInputs {
public:
  /// Call it before `inputs` get a history. If the graph `forks`, any input may be one that another
  /// stage gets too, passed on by the stages in between.
  AliasedInputs(Payload &inputs, llvm::ArrayRef<InputEdge> edges, bool forks);

  /// Throws if `stage` has written to one.
  void checkUnchanged(int stage) const;
  /// Marks the outputs that share memory in the unsplit model.
  Marks marksFor(const Tensors &outputs) const;

private:
  struct Watched {
    size_t index;
    int producer;
    at::Tensor tensor;
    int64_t version;
  };

  const bool forks;
  std::vector<Watched> watched;
};

} // namespace schedc
