#include "runtime/execute/FusedAccumulation.h"

#include "llvm/ADT/STLExtras.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/generated/Functions.h>

namespace schedc {
namespace {

using autograd::SavedVariable;

bool hasHooks(Node &node) {
  return !node.pre_hooks().empty() || !node.post_hooks().empty() ||
         !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         node.tensor_post_acc_grad_hooks();
}

/// The `.grad` to which `edge` leads, seen in the edge's own shape. Undefined if there is none yet,
/// or if anything but a transposition lies on the way.
at::Tensor gradientBehind(const Edge &edge, Node &product, const Frontend &frontend) {
  if (!edge.is_valid() || hasHooks(*edge.function) || edge.function->stream() != product.stream())
    return {};
  if (const auto *leaf = dynamic_cast<autograd::AccumulateGrad *>(edge.function.get()))
    return leaf->variable.requires_grad() && !frontend.watches(leaf->variable)
               ? leaf->variable.grad()
               : at::Tensor();
  if (!dynamic_cast<autograd::generated::TBackward0 *>(edge.function.get()))
    return {};
  const at::Tensor gradient = gradientBehind(edge.function->next_edge(0), product, frontend);
  return gradient.defined() ? gradient.t() : gradient;
}

/// For `scale * activation @ weight`, where the weight's edge is the node's last.
class FusingHook final : public autograd::FunctionPreHook {
public:
  FusingHook(Node &product, const SavedVariable &activation, at::Scalar scale,
             const Frontend &frontend)
      : product(product), activation(activation), scale(std::move(scale)), frontend(frontend) {}

  /// Once it has added the gradient, it leaves the node none to work on.
  Tensors operator()(const Tensors &gradients) override {
    const at::Tensor &arrived = gradients.front();
    const at::Tensor sum = gradientBehind(product.next_edges().back(), product, frontend);
    if (!arrived.defined() || !sum.defined() || autograd::AnomalyMode::is_enabled())
      return gradients;
    const at::Tensor input = activation.unpack();
    const auto isOrdinary = [&](const at::Tensor &operand) {
      return operand.layout() == at::kStrided && operand.is_floating_point() &&
             operand.dtype() == sum.dtype() && !at::isTensorSubclassLike(operand);
    };
    if (!isOrdinary(sum) || !isOrdinary(input) || !isOrdinary(arrived))
      return gradients;
    sum.addmm_(input.t(), arrived, /*beta=*/1, scale);
    return {at::Tensor()};
  }

private:
  /// It owns this hook.
  Node &product;
  const SavedVariable &activation;
  const at::Scalar scale;
  const Frontend &frontend;
};

} // namespace

void fuseAccumulation(Node &node, const Frontend &frontend) {
  if (llvm::any_of(llvm::drop_end(node.next_edges()), std::mem_fn(&Edge::is_valid)))
    return;
  if (auto *mm = dynamic_cast<autograd::generated::MmBackward0 *>(&node))
    node.add_pre_hook(std::make_unique<FusingHook>(node, mm->self_, 1, frontend));
  else if (auto *addmm = dynamic_cast<autograd::generated::AddmmBackward0 *>(&node))
    node.add_pre_hook(std::make_unique<FusingHook>(node, addmm->mat1_, addmm->alpha, frontend));
}

} // namespace schedc
