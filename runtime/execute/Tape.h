// The autograd graph of one stage and one microbatch, and its backward: whole, or in two halves.
#pragma once

#include "runtime/execute/SplitBackward.h"

namespace schedc {

class Tape {
public:
  /// `stage` is for messages.
  explicit Tape(int stage = 0) : stage(stage) {}

  /// Makes `input`, which has no history, a place where this stage's graph ends. It is no leaf
  /// afterwards, so the stage may change it in place as it could in the unsplit model. It sums the
  /// gradients of every backward that reaches it, up to the end of B or I.
  void addInput(at::Tensor &input);
  /// Keeps the graph behind each output that needs a gradient, but not the outputs themselves.
  void setOutputs(const Tensors &tensors) { outputs = edgesOf(tensors); }

  bool hasInputs() const { return !inputs.empty(); }
  /// How many gradients have reached the inputs so far.
  int arrivals() const;

  /// B. Takes a gradient for each of those outputs, and returns one for each input, which nobody
  /// else owns. Either is undefined where the loss does not depend on the tensor.
  Tensors backward(Tensors gradients, const Frontend &frontend);
  /// I: the same result, but leaves the weights to W, and frees what W will not need.
  Tensors backwardInput(Tensors gradients, Frontend &frontend);
  /// W, which may take several runs of the engine.
  void backwardWeight(Frontend &frontend, llvm::function_ref<void()> afterEachRun = [] {});

  /// What I has left for W.
  const Remainder &remainder() const { return left; }

private:
  Roots rootsFor(Tensors gradients, const Frontend &frontend);
  Tensors takeInputGradients();

  const int stage;
  autograd::edge_list inputs;
  autograd::edge_list outputs;
  Remainder left;
};

} // namespace schedc
