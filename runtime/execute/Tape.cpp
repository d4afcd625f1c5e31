#include "runtime/execute/Tape.h"

#include "runtime/execute/FusedAccumulation.h"

#include "llvm/ADT/STLExtras.h"

namespace schedc {

void Tape::addInput(at::Tensor &input) {
  autograd::create_gradient_edge(input, makeNode<GradientSink>(stage));
  inputs.push_back(autograd::impl::gradient_edge(input));
}

int Tape::arrivals() const {
  int count = 0;
  for (const Edge &input : inputs)
    count += GradientSink::endOf(input).arrivals();
  return count;
}

Tensors Tape::backward(Tensors gradients, const Frontend &frontend) {
  rootsFor(std::move(gradients), frontend).run();
  return takeInputGradients();
}

Tensors Tape::backwardInput(Tensors gradients, Frontend &frontend) {
  Roots roots = rootsFor(std::move(gradients), frontend);
  if (hasInputs())
    left = runInputHalf(stage, std::move(roots), inputs, frontend);
  else
    left.runs.push_back(std::move(roots));
  return takeInputGradients();
}

void Tape::backwardWeight(Frontend &frontend, llvm::function_ref<void()> afterEachRun) {
  if (left.readsSavedTensors)
    frontend.shareRecomputation();
  for (Roots &roots : left.runs) {
    std::move(roots).run();
    afterEachRun();
  }
}

Roots Tape::rootsFor(Tensors gradients, const Frontend &frontend) {
  Roots roots;
  for (auto &&[output, gradient] : llvm::zip_equal(outputs, gradients))
    roots.add(std::move(output), std::move(gradient));
  outputs.clear();
  fuseEmbeddings(roots.edges, frontend);
  return roots;
}

Tensors Tape::takeInputGradients() {
  Tensors gradients;
  gradients.reserve(inputs.size());
  for (const Edge &input : inputs)
    if (at::Tensor &gradient = gradients.emplace_back(GradientSink::endOf(input).take());
        gradient.defined() && gradient.is_sparse()) // As from an embedding that looks into it.
      gradient = gradient.to_dense();
  return gradients;
}

} // namespace schedc
