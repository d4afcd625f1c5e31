// LibTorch's formulas compute only the gradients whose edges are valid. So a product's node runs in
// I with the weight's edge cut, and in W with only that edge. Its saved tensors are unpacked once,
// in I, and its hooks are gone by W: to a checkpoint or a hook it has run just once.

#include "runtime/execute/Products.h"

#include "runtime/execute/FusedAccumulation.h"
#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/autograd/generated/Functions.h>

namespace schedc {

using autograd::SavedVariable;

/// Owns the activations that wait for W, with one copy of each.
class Products::Activations {
public:
  /// `edge` is the one to the activation's own history.
  at::Tensor keep(at::Tensor activation, const Edge &edge) {
    if (!edge.is_valid() || activation.is_nested() || !activation.has_storage())
      return owned(std::move(activation));
    // Each linear layer flattens its input for itself.
    const Edge *source = &edge;
    while (dynamic_cast<autograd::generated::ViewBackward0 *>(source->function.get()) &&
           source->function->next_edge(0).is_valid())
      source = &source->function->next_edge(0);
    const Key key{source->function.get(), source->input_nr,
                  activation.storage().unsafeGetStorageImpl(), activation._version(),
                  activation.sizes().vec()};
    at::Tensor &copy = copies[key];
    if (!copy.defined())
      copy = owned(std::move(activation));
    return copy;
  }

private:
  /// The output of a node, its memory and that memory's version, and the shape that it is seen in.
  using Key = std::tuple<const Node *, uint32_t, const void *, int64_t, std::vector<int64_t>>;

  std::map<Key, at::Tensor> copies;
};

namespace {

/// A tensor that a product saved, and the edge to its history, if it can have one.
struct Operand {
  SavedVariable *saved;
  std::optional<size_t> edge;
  /// The formula for its own gradient reads its shape.
  bool readsOwnShape = false;
};
using Operands = llvm::SmallVector<Operand, 3>;

Operands operandsOf(Node &node) {
  using namespace autograd::generated;
  if (auto *mm = dynamic_cast<MmBackward0 *>(&node))
    return {{&mm->self_, 0}, {&mm->mat2_, 1}};
  if (auto *addmm = dynamic_cast<AddmmBackward0 *>(&node))
    return {{&addmm->mat1_, 1}, {&addmm->mat2_, 2}};
  if (auto *bmm = dynamic_cast<BmmBackward0 *>(&node))
    return {{&bmm->self_, 0}, {&bmm->mat2_, 1}};
  if (auto *baddbmm = dynamic_cast<BaddbmmBackward0 *>(&node))
    return {{&baddbmm->batch1_, 1}, {&baddbmm->batch2_, 2}};
  if (auto *grouped = dynamic_cast<GroupedMmBackward0 *>(&node))
    return {{&grouped->self_, 0}, {&grouped->mat2_, 1}, {&grouped->offs_, std::nullopt}};
  if (auto *convolution = dynamic_cast<ConvolutionBackward0 *>(&node))
    return {{&convolution->input_, 0, true}, {&convolution->weight_, 1, true}};
  return {};
}

class PostponedProduct final : public Postponement {
public:
  PostponedProduct(Fork fork, Operands operands, std::shared_ptr<Products::Activations> activations,
                   const Frontend &frontend)
      : Postponement(std::move(fork)), operands(std::move(operands)),
        activations(std::move(activations)), frontend(frontend) {}

  /// Just before the node runs. Returns the gradient for it to run with.
  at::Tensor intercept(at::Tensor gradient) {
    Node &node = *fork.node;
    if (isHooked())
      return gradient;
    if (gradients.empty())
      keepOperands();
    for (auto &&[edge, weight] : llvm::zip(node.next_edges(), fork.weights))
      if (weight.is_valid())
        edge = {};
    if (!passesOn(gradient))
      return gradients.emplace_back(owned(std::move(gradient)));
    gradients.push_back(gradient.clone());
    return gradient;
  }

  void leaveFor(Roots &weightRoots) override {
    if (gradients.empty())
      return;
    Node &node = *fork.node;
    node.next_edges() = fork.weights;
    node.pre_hooks().clear();
    node.post_hooks().clear();
    node.tensor_pre_hooks().clear();
    node.retains_grad_hooks().clear();
    for (const auto &[operand, tensor] : llvm::zip(operands, kept))
      *operand.saved = savedWithoutHooks(tensor);
    fuseProduct(node, frontend);
    for (at::Tensor &gradient : gradients)
      weightRoots.add({fork.node, 0}, std::move(gradient));
  }

  std::string obstacle() const override {
    return isHooked() ? "a hook on " + fork.node->name() : "";
  }

private:
  /// Such a hook may read or replace the weight's gradient.
  bool isHooked() const { return gradients.empty() && !fork.node->post_hooks().empty(); }

  /// In `a + x @ w`, the gradient of an `a` of the full shape is the very tensor that arrived.
  bool passesOn(const at::Tensor &gradient) const {
    const Edge &addend = fork.node->next_edge(0);
    return operands.front().edge != 0 && addend.is_valid() &&
           addend.function->input_metadata(addend.input_nr).is_same_shape(gradient);
  }

  bool isWeight(const Operand &operand) const {
    return operand.edge && fork.weights[*operand.edge].is_valid();
  }

  void keepOperands() {
    const bool hasOneWeight =
        llvm::count_if(operands, [&](const Operand &operand) { return isWeight(operand); }) == 1;
    for (const Operand &operand : operands) {
      at::Tensor &tensor = kept.emplace_back();
      const bool isOnlyWeight = hasOneWeight && isWeight(operand);
      if (isOnlyWeight && !operand.readsOwnShape)
        continue;
      // The node lets go of it, so that it needs no copy if nobody else has it.
      tensor = std::exchange(*operand.saved, {}).unpack(fork.node);
      if (tensor.defined() && !isOnlyWeight)
        tensor = activations->keep(std::move(tensor),
                                   operand.edge ? fork.node->next_edge(*operand.edge) : Edge());
      *operand.saved = savedWithoutHooks(tensor);
    }
  }

  const Operands operands;
  const std::shared_ptr<Products::Activations> activations;
  const Frontend &frontend;
  /// For each operand: undefined if W does not read it.
  Tensors kept;
  /// One for each time that the node ran.
  Tensors gradients;
};

/// Added last, so it sees the gradient after the user's own hooks.
struct ProductHook final : autograd::FunctionPreHook {
  explicit ProductHook(std::weak_ptr<PostponedProduct> product) : product(std::move(product)) {}

  Tensors operator()(const Tensors &gradients) override {
    const std::shared_ptr<PostponedProduct> alive = product.lock();
    // A hook's own call of autograd.grad passes through here too, and is not ours to finish.
    if (!alive || !backwardGoesToLeaves() || !gradients.front().defined())
      return gradients;
    // The engine replaces its list by our result, so the list's reference is ours to take.
    return {alive->intercept(std::move(const_cast<at::Tensor &>(gradients.front())))};
  }

  const std::weak_ptr<PostponedProduct> product;
};

} // namespace

Products::Products(const Frontend &frontend)
    : frontend(frontend), activations(std::make_shared<Activations>()) {}

std::shared_ptr<Postponement> Products::postpone(const Fork &fork) {
  Operands operands = operandsOf(*fork.node);
  Fork factors{fork.node, autograd::edge_list(fork.weights.size())};
  for (const Operand &operand : operands)
    if (operand.edge)
      factors.weights[*operand.edge] = fork.weights[*operand.edge];
  if (llvm::none_of(factors.weights, std::mem_fn(&Edge::is_valid)))
    return nullptr;
  auto product = std::make_shared<PostponedProduct>(std::move(factors), std::move(operands),
                                                    activations, frontend);
  fork.node->add_pre_hook(std::make_unique<ProductHook>(product));
  return product;
}

} // namespace schedc
