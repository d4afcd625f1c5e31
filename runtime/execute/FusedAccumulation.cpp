#include "runtime/execute/FusedAccumulation.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/embedding_dense_backward.h>
#include <ATen/ops/searchsorted.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/generated/Functions.h>
#include <torch/csrc/autograd/graph_task.h>

namespace schedc {
namespace {

using autograd::AccumulateGrad;
using autograd::SavedVariable;
using autograd::generated::EmbeddingBackward0;
using autograd::generated::TBackward0;

/// Whether `edge` leads to a leaf, through transpositions at most, and the front end can do without
/// seeing that leaf's gradients. It is asked before a node gets its hook, since the node may
/// outlive the front end.
bool leadsToUnwatchedLeaf(const Edge &edge, const Frontend &frontend) {
  if (const auto *leaf = dynamic_cast<AccumulateGrad *>(edge.function.get()))
    return !frontend.watches(leaf->variable);
  return dynamic_cast<TBackward0 *>(edge.function.get()) &&
         leadsToUnwatchedLeaf(edge.function->next_edge(0), frontend);
}

bool hasHooks(Node &node) {
  return !node.pre_hooks().empty() || !node.post_hooks().empty() ||
         !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         node.tensor_post_acc_grad_hooks();
}

/// The `.grad` to which `edge` leads, seen in the edge's own shape. Undefined if there is none yet,
/// or if anything but a transposition lies on the way.
at::Tensor gradientBehind(const Edge &edge, Node &source) {
  if (!edge.is_valid() || hasHooks(*edge.function) || edge.function->stream() != source.stream())
    return {};
  if (const auto *leaf = dynamic_cast<AccumulateGrad *>(edge.function.get()))
    return leaf->variable.requires_grad() ? leaf->variable.grad() : at::Tensor();
  if (!dynamic_cast<TBackward0 *>(edge.function.get()))
    return {};
  const at::Tensor gradient = gradientBehind(edge.function->next_edge(0), source);
  return gradient.defined() ? gradient.t() : gradient;
}

/// False in a hook's own call of autograd.grad, and in any backward that may be run again.
bool isFinalBackward() {
  return backwardGoesToLeaves() && !autograd::get_current_graph_task_keep_graph() &&
         !c10::GradMode::is_enabled();
}

bool isOrdinary(const at::Tensor &operand, const at::Tensor &sum) {
  return operand.layout() == at::kStrided && operand.is_floating_point() && !operand.is_nested() &&
         operand.dtype() == sum.dtype() && !at::isTensorSubclassLike(operand);
}

/// For a node whose last edge is the weight's. Added last, so it sees the gradient after the user's
/// own hooks. Once it has added to `.grad`, it leaves the node no gradient to work on.
class FusingHook : public autograd::FunctionPreHook {
public:
  explicit FusingHook(Node &node) : node(node) {}

  Tensors operator()(const Tensors &gradients) final {
    const at::Tensor &arrived = gradients.front();
    const at::Tensor sum = gradientBehind(node.next_edges().back(), node);
    const bool isResultRead = !node.post_hooks().empty() || autograd::AnomalyMode::is_enabled();
    if (!arrived.defined() || !sum.defined() || isResultRead || !isFinalBackward() ||
        !isOrdinary(sum, sum) || !isOrdinary(arrived, sum))
      return gradients;
    return tryToAdd(arrived, sum) ? Tensors(1) : gradients;
  }

private:
  /// Returns false, with `sum` unchanged, to leave the work to the node.
  virtual bool tryToAdd(const at::Tensor &arrived, const at::Tensor &sum) = 0;

  /// It owns this hook.
  Node &node;
};

/// For `scale * activation @ weight`.
class FusedProduct final : public FusingHook {
public:
  FusedProduct(Node &product, const SavedVariable &activation, at::Scalar scale)
      : FusingHook(product), activation(activation), scale(std::move(scale)) {}

private:
  bool tryToAdd(const at::Tensor &arrived, const at::Tensor &sum) override {
    const at::Tensor input = activation.unpack();
    if (!isOrdinary(input, sum))
      return false;
    sum.addmm_(input.t(), arrived, /*beta=*/1, scale);
    return true;
  }

  const SavedVariable &activation;
  const at::Scalar scale;
};

/// Adding token by token would round each time, and on a GPU in no fixed order. So LibTorch's own
/// kernel first sums them in a small table, which has a row for each token in sorted order:
///
///   tokens 7 2 7    sorted 2 7 7    rows 1 0 1    small table: g1, g0 + g2, 0
///
/// The rows of repeats stay zero. Leaving them out would make the host wait for their number.
class FusedEmbedding final : public FusingHook {
public:
  explicit FusedEmbedding(EmbeddingBackward0 &node) : FusingHook(node), embedding(node) {}

private:
  bool tryToAdd(const at::Tensor &arrived, const at::Tensor &sum) override {
    if (embedding.sparse || arrived.numel() == 0 || arrived.numel() >= sum.numel())
      return false;
    // The node will unpack them too, and a checkpoint allows that only once.
    const at::Tensor indices = embedding.indices_.unpack();
    embedding.indices_ = savedWithoutHooks(indices);
    if (at::isTensorSubclassLike(indices))
      return false;

    const at::Tensor tokens = indices.contiguous();
    const at::Tensor sorted = std::get<0>(tokens.flatten().sort());
    const at::Tensor table =
        at::embedding_dense_backward(arrived, at::searchsorted(sorted, tokens), tokens.numel(),
                                     /*padding_idx=*/-1, embedding.scale_grad_by_freq);
    if (const int64_t padding = embedding.padding_idx.expect_int(); padding >= 0)
      table.masked_fill_(sorted.eq(padding).unsqueeze(1), 0);
    sum.index_add_(0, sorted, table);
    return true;
  }

  EmbeddingBackward0 &embedding;
};

} // namespace

void fuseProduct(Node &node, const Frontend &frontend) {
  if (llvm::any_of(llvm::drop_end(node.next_edges()), std::mem_fn(&Edge::is_valid)) ||
      !leadsToUnwatchedLeaf(node.next_edges().back(), frontend))
    return;
  if (auto *mm = dynamic_cast<autograd::generated::MmBackward0 *>(&node))
    node.add_pre_hook(std::make_unique<FusedProduct>(node, mm->self_, 1));
  else if (auto *addmm = dynamic_cast<autograd::generated::AddmmBackward0 *>(&node))
    node.add_pre_hook(std::make_unique<FusedProduct>(node, addmm->mat1_, addmm->alpha));
}

void fuseEmbeddings(const autograd::edge_list &roots, const Frontend &frontend) {
  llvm::SmallPtrSet<const Node *, 32> seen;
  llvm::SmallVector<Node *, 32> waiting;
  const auto visit = [&](const autograd::edge_list &edges) {
    for (const Edge &edge : edges)
      if (edge.is_valid() && seen.insert(edge.function.get()).second)
        waiting.push_back(edge.function.get());
  };
  visit(roots);
  while (!waiting.empty()) {
    Node &node = *waiting.pop_back_val();
    visit(node.next_edges());
    if (typeid(node) == typeid(EmbeddingBackward0) &&
        leadsToUnwatchedLeaf(node.next_edge(0), frontend))
      node.add_pre_hook(std::make_unique<FusedEmbedding>(static_cast<EmbeddingBackward0 &>(node)));
  }
}

} // namespace schedc
