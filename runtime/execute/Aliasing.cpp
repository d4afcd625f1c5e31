#include "runtime/execute/Aliasing.h"

#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <c10/core/InferenceMode.h>

namespace schedc {

AliasedInputs::AliasedInputs(Payload &inputs, llvm::ArrayRef<InputEdge> edges, bool forks)
    : forks(forks) {
  llvm::SmallVector<int, 8> producers;
  for (const InputEdge &edge : edges)
    producers.append(edge.tensors, edge.stage);
  for (const auto &[index, isAliased] : llvm::enumerate(inputs.marks)) {
    at::Tensor &tensor = inputs.tensors[index];
    if (!(isAliased || forks) || !tensor.defined())
      continue;
    if (tensor.is_inference()) { // Such a tensor does not count its writes.
      const c10::InferenceMode normalMode(false);
      tensor = tensor.clone();
    }
    watched.push_back({index, producers[index], tensor, tensor._version()});
  }
}

void AliasedInputs::checkUnchanged(int stage) const {
  for (const Watched &input : watched) {
    if (input.tensor._version() == input.version)
      continue;
    if (forks)
      throwUsage("stage {0} changed its input {1} in place, but where edges fork another stage may "
                 "get that tensor too, and the change cannot reach it. Make it out of place",
                 stage, input.index);
    throwUsage("stage {0} changed its input {1} in place, but in stage {2} that tensor shares "
               "memory with another output, which the change cannot reach. Make the change out "
               "of place, or have stage {2} return a clone",
               stage, input.index, input.producer);
  }
}

Marks AliasedInputs::marksFor(const Tensors &outputs) const {
  const auto isPassedOn = [&](const at::Tensor &output) {
    return llvm::any_of(watched,
                        [&](const Watched &input) { return mayOverlap(input.tensor, output); });
  };
  Marks marks(outputs.size());
  if (forks) // The later stages watch all their inputs anyway.
    return marks;
  for (size_t one = 0; one < outputs.size(); ++one)
    for (size_t other = 0; other < one; ++other)
      if (mayOverlap(outputs[one], outputs[other]) ||
          (isPassedOn(outputs[one]) && isPassedOn(outputs[other])))
        marks[one] = marks[other] = true;
  return marks;
}

} // namespace schedc
