#include "runtime/execute/Survey.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/generated/Functions.h>

namespace schedc {
namespace {

/// The usual nodes between a layer and its weight, such as a transposition and autocast's copy.
bool savesNothing(const Node &node) {
  using namespace autograd::generated;
  const std::type_info &type = typeid(node);
  return type == typeid(autograd::AccumulateGrad) || type == typeid(TBackward0) ||
         type == typeid(ToCopyBackward0) || type == typeid(AddBackward0);
}

/// Whether the node took a tensor that needs no gradient, such as `x.detach()`, and may keep it.
bool maySaveActivation(const Node &node) {
  return !savesNothing(node) && !llvm::all_of(node.next_edges(), std::mem_fn(&Edge::is_valid));
}

} // namespace

bool isCustomFunction(const Node &node) {
  const llvm::StringRef type = typeid(node).name();
  return type.contains("PyNode") || type.contains("CppNode");
}

Survey::Survey(const autograd::edge_list &roots, const autograd::edge_list &inputs,
               Frontend &frontend, std::shared_ptr<const Survey> outer)
    : outer(std::move(outer)) {
  search(roots, inputs, frontend);
  if (branchesReadActivations && (hasCustomFunction || this->outer)) {
    *this = Survey(this->outer);
    search(roots, inputs, frontend);
  }
}

// Depth first, with a stack of its own: a graph can be deeper than the thread's stack.
void Survey::search(const autograd::edge_list &roots, const autograd::edge_list &inputs,
                    Frontend &frontend) {
  for (const Edge &input : inputs)
    entries[input.function.get()].isUrgent = true;
  const auto isRootOfCheckpoint = [&](const NodePointer &node) {
    return outer && llvm::any_of(roots, [&](const Edge &root) { return root.function == node; });
  };
  std::vector<std::pair<const NodePointer *, size_t>> stack;
  const auto visit = [&](const Edge &edge) {
    if (edge.is_valid() && !isUrgent(edge) &&
        entries.try_emplace(edge.function.get(), Entry{entries.size()}).second)
      stack.emplace_back(&edge.function, 0);
  };
  for (const Edge &root : roots) {
    for (visit(root); !stack.empty();) {
      const NodePointer &node = *stack.back().first;
      if (size_t &next = stack.back().second; next < node->num_outputs()) {
        visit(node->next_edge(next++));
        continue;
      }
      stack.pop_back();
      finish(node, isRootOfCheckpoint(node), frontend);
    }
  }
}

bool Survey::isUrgent(const Edge &edge) const {
  return entries.lookup(edge.function.get()).isUrgent || (outer && outer->isUrgent(edge));
}

bool Survey::leadsToInput(const Node &fork) const {
  return !guardsActivations ||
         llvm::any_of(fork.next_edges(), [&](const Edge &edge) { return isUrgent(edge); });
}

/// Once all that `node` leads to is known.
void Survey::finish(const NodePointer &node, bool isUrgentItself, Frontend &frontend) {
  const autograd::edge_list &edges = node->next_edges();
  const bool isCustom = isCustomFunction(*node);
  const bool isCheckpoint = isCustom && frontend.isReentrantCheckpoint(node);
  if (isCheckpoint)
    checkpoints.push_back(node);
  Entry &entry = entries[node.get()];
  entry.isUrgent = isUrgentItself || isCheckpoint ||
                   (guardsActivations && maySaveActivation(*node)) ||
                   llvm::any_of(edges, [&](const Edge &edge) { return isUrgent(edge); });
  if (isCustom && !isCheckpoint && entry.isUrgent)
    customFunction = node.get();
  hasCustomFunction |= isCustom;
  branchesReadSaved |= !entry.isUrgent && !savesNothing(*node);
  branchesReadActivations |= !entry.isUrgent && maySaveActivation(*node);
  branches.grow(entries.size());

  Fork fork;
  for (const auto &[index, edge] : llvm::enumerate(edges)) {
    if (!edge.is_valid() || isUrgent(edge))
      continue;
    if (entry.isUrgent) {
      fork.weights.resize(edges.size());
      fork.weights[index] = edge;
    } else {
      branches.join(entry.number, entries.lookup(edge.function.get()).number);
    }
  }
  if (!fork.weights.empty()) {
    fork.node = node;
    forks.push_back(std::move(fork));
  }
}

} // namespace schedc
