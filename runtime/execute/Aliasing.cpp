#include "runtime/execute/Aliasing.h"

#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <c10/core/InferenceMode.h>

namespace schedc {

AliasedInputs::AliasedInputs(Message &inputs) {
  for (const auto &[index, isAliased] : llvm::enumerate(inputs.marks)) {
    if (!isAliased)
      continue;
    at::Tensor &tensor = inputs.tensors[index];
    if (tensor.is_inference()) { // Such a tensor does not count its writes.
      const c10::InferenceMode normalMode(false);
      tensor = tensor.clone();
    }
    watched.push_back({index, tensor, tensor._version()});
  }
}

void AliasedInputs::checkUnchanged(int stage) const {
  for (const Watched &each : watched)
    if (each.tensor._version() != each.version)
      throwUsage("stage {0} changed its input {1} in place, but in stage {2} that tensor shares "
                 "memory with another output, which the change cannot reach. Make the change out "
                 "of place, or have stage {2} return a clone",
                 stage, each.index, stage - 1);
}

Marks AliasedInputs::marksFor(const Tensors &outputs) const {
  const auto isPassedOn = [&](const at::Tensor &output) {
    return llvm::any_of(watched,
                        [&](const Watched &each) { return mayOverlap(each.tensor, output); });
  };
  Marks marks(outputs.size());
  for (size_t one = 0; one < outputs.size(); ++one)
    for (size_t other = 0; other < one; ++other)
      if (mayOverlap(outputs[one], outputs[other]) ||
          (isPassedOn(outputs[one]) && isPassedOn(outputs[other])))
        marks[one] = marks[other] = true;
  return marks;
}

} // namespace schedc
