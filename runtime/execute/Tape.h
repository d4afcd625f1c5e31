// The autograd graph of one stage and one microbatch, and its backward: whole, or in two halves.
#pragma once

#include "schedc/Batch.h"

#include <memory>

namespace schedc {

class Tape {
public:
  Tape();
  ~Tape();
  Tape(const Tape &) = delete;
  Tape &operator=(const Tape &) = delete;

  /// Makes `input`, which has no history, a place where this stage's graph ends. It is no leaf
  /// afterwards, so the stage may change it in place as it could in the unsplit model.
  void addInput(at::Tensor &input);
  /// Keeps the graph behind each output that needs a gradient, but not the outputs themselves.
  void setOutputs(const Tensors &outputs);

  /// B. Takes a gradient for each of those outputs, and returns one for each input: zeros for an
  /// input that went unused.
  Tensors backward(const Tensors &gradients);
  /// I: the same result, but leaves the weights alone, and frees what W will not need.
  /// A graph with a node that cannot be run in halves is done whole, as is any without
  /// `maySplit`, and `unsplittable` then says why.
  Tensors backwardInput(const Tensors &gradients, bool maySplit = true);
  /// W.
  void backwardWeight();

  const std::string &unsplittable() const;

private:
  struct Graph;
  std::unique_ptr<Graph> graph;
};

} // namespace schedc
