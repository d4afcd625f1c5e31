// The few pieces of LibTorch's autograd that the tape and the split backward are made of.
#pragma once

#include "schedc/Batch.h"

#include <torch/csrc/autograd/function.h>

namespace schedc {

namespace autograd = torch::autograd;
using autograd::Edge;
using autograd::Node;

/// A shared_ptr in torch 2.11, and an intrusive_ptr in later versions.
using NodePointer = decltype(Edge::function);

template <typename Kind, typename Pointer = NodePointer, typename... Args>
Pointer makeNode(Args &&...args) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>)
    return std::make_shared<Kind>(std::forward<Args>(args)...);
  else
    return c10::make_intrusive<Kind>(std::forward<Args>(args)...);
}

/// The edges to the histories of those of `tensors` that need a gradient.
autograd::edge_list edgesOf(const Tensors &tensors);

/// For a tensor that the user's hooks for saved tensors have had already.
autograd::SavedVariable savedWithoutHooks(const at::Tensor &tensor);

/// Whether the engine's present run accumulates into every leaf, as `backward()` does. A hook's own
/// call of autograd.grad does not.
bool backwardGoesToLeaves();

/// Where one run of the engine starts, and with which gradients.
struct Roots {
  /// An undefined gradient adds no root, so what lies behind `edge` is not differentiated for it.
  void add(Edge edge, at::Tensor gradient);
  /// Runs as `backward()` does: down to the leaves, and freeing the graph on the way.
  void run() &&;

  autograd::edge_list edges;
  Tensors gradients;
};

/// An end of the graph that sums the gradients that reach it, until they are taken. It runs ahead
/// of all other nodes that are ready, since one of those may write over a gradient that they share.
class GradientSink final : public Node {
public:
  /// For an input of `stage`. The caller gives it its metadata.
  explicit GradientSink(int stage) : Node(/*sequence_nr=*/UINT64_MAX), stage(stage) {}
  /// Stands in for the end of `edge`.
  GradientSink(int stage, const Edge &edge);

  static GradientSink &endOf(const Edge &edge) {
    return static_cast<GradientSink &>(*edge.function);
  }

  int arrivals() const { return arrived; }
  /// The sum, which nobody else owns; undefined if nothing came. Any later gradient is an error.
  at::Tensor take();

  std::string name() const override { return "GradientSink"; }

private:
  Tensors apply(Tensors &&gradients) override;

  const int stage;
  at::Tensor sum;
  int arrived = 0;
  bool isTaken = false;
};

} // namespace schedc
