#include "runtime/execute/Autograd.h"

#include "runtime/Errors.h"
#include "runtime/execute/Ownership.h"

#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

namespace schedc {

autograd::edge_list edgesOf(const Tensors &tensors) {
  autograd::edge_list edges;
  for (const at::Tensor &tensor : tensors)
    if (tensor.defined() && tensor.requires_grad())
      edges.push_back(autograd::impl::gradient_edge(tensor));
  return edges;
}

autograd::SavedVariable savedWithoutHooks(const at::Tensor &tensor) {
  const bool wasTracing = at::SavedTensorDefaultHooks::set_tracing(true);
  autograd::SavedVariable saved(tensor, /*is_output=*/false);
  at::SavedTensorDefaultHooks::set_tracing(wasTracing);
  return saved;
}

bool backwardGoesToLeaves() { return autograd::get_current_graph_task_exec_info()->empty(); }

void Roots::add(Edge edge, at::Tensor gradient) {
  if (!gradient.defined())
    return;
  edges.push_back(std::move(edge));
  gradients.push_back(std::move(gradient));
}

void Roots::run() && {
  if (!edges.empty())
    autograd::Engine::get_default_engine().execute(
        std::exchange(edges, {}), std::exchange(gradients, {}), /*keep_graph=*/false,
        /*create_graph=*/false, /*accumulate_grad=*/true);
}

GradientSink::GradientSink(int stage, const Edge &edge) : GradientSink(stage) {
  // The engine casts and reduces a gradient by this metadata, which can be copied but not assigned.
  autograd::InputMetadata *own = &mutable_input_metadata(add_input_metadata(undefined_input()));
  std::destroy_at(own);
  std::construct_at(own, edge.function->input_metadata(edge.input_nr));
}

at::Tensor GradientSink::take() {
  isTaken = true;
  return std::move(sum);
}

Tensors GradientSink::apply(Tensors &&gradients) {
  at::Tensor gradient = std::move(gradients.front());
  if (!gradient.defined())
    return {};
  if (isTaken)
    throwUsage("a gradient reached an input of stage {0} after that input's gradient had been sent "
               "on. Use an input only within its own microbatch, and pass it as an argument to "
               "any autograd function that differentiates it; or turn off the stage's split "
               "backward",
               stage);
  if (gradient.requires_grad()) // A side loss's backward may build a graph of its own.
    gradient = gradient.detach();
  // A sparse tensor can be added to a dense one, but not the reverse.
  sum = !sum.defined()    ? owned(std::move(gradient))
        : sum.is_sparse() ? gradient.add(sum)
                          : sum.add(gradient);
  ++arrived;
  return {};
}

} // namespace schedc
