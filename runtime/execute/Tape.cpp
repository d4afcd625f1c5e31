// The backward is split where the way to a weight branches off the way to the inputs. I runs the
// engine towards the inputs alone, and notes the gradients that arrive at each such fork. W cuts
// the forks' edges towards the inputs, and runs the engine from all forks at once. A node computes
// only the outputs that its run needs, so no product is done twice.

#include "runtime/execute/Tape.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>

namespace schedc {
namespace {

namespace autograd = torch::autograd;
using autograd::Edge;
using autograd::Node;

/// A shared_ptr in torch 2.11, and an intrusive_ptr in later versions.
using NodePointer = decltype(Edge::function);

template <typename Kind, typename Pointer = NodePointer> Pointer makeNode() {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>)
    return std::make_shared<Kind>();
  else
    return c10::make_intrusive<Kind>();
}

struct StageInput final : Node {
  Tensors apply(Tensors &&gradients) override {
    gradient = std::move(gradients.front());
    return {};
  }
  std::string name() const override { return "StageInput"; }

  at::Tensor gradient;
};

/// Added last, so it sees the gradients after the user's own hooks.
struct Witness final : autograd::FunctionPreHook {
  Tensors operator()(const Tensors &gradients) override { return seen = gradients; }

  Tensors seen;
};

/// A fork runs in I and again in W, which only LibTorch's own formulas can be trusted with: a
/// custom function may have side effects, or write over its gradient. A write into a slice checks
/// its edges, and a reentrant checkpoint, which is a custom function, hides its weights.
bool isUnsplittable(const Node &node, bool isFork) {
  const llvm::StringRef type = typeid(node).name();
  if (!type.contains("PyNode") && !type.contains("CppNode") && !type.contains("CopySlices"))
    return false;
  const std::string name = node.name();
  return isFork || name.ends_with("CompiledFunctionBackward") ||
         name == "CheckpointFunctionBackward";
}

struct Survey {
  llvm::DenseMap<const Node *, bool> leadsToInput;
  /// The nodes that lead to an input: those that also lead to a weight, and the rest.
  std::vector<NodePointer> forks;
  std::vector<NodePointer> others;
  std::string unsplittable;

  bool isOnInputPath(const Edge &edge) const { return leadsToInput.lookup(edge.function.get()); }
};

/// Depth first, with a stack of its own: a graph can be deeper than the thread's stack.
Survey survey(const autograd::edge_list &roots, const autograd::edge_list &inputs) {
  Survey result;
  for (const Edge &input : inputs)
    result.leadsToInput[input.function.get()] = true;
  std::vector<std::pair<const NodePointer *, size_t>> stack;
  const auto visit = [&](const Edge &edge) {
    if (edge.is_valid() && result.leadsToInput.try_emplace(edge.function.get(), false).second)
      stack.emplace_back(&edge.function, 0);
  };
  for (const Edge &root : roots) {
    for (visit(root); !stack.empty();) {
      const NodePointer &node = *stack.back().first;
      const autograd::edge_list &edges = node->next_edges();
      if (size_t &next = stack.back().second; next < edges.size()) {
        visit(edges[next++]);
        continue;
      }
      stack.pop_back();
      if (llvm::none_of(edges, [&](const Edge &edge) { return result.isOnInputPath(edge); }))
        continue;
      result.leadsToInput[node.get()] = true;
      const bool forks = llvm::any_of(
          edges, [&](const Edge &edge) { return edge.is_valid() && !result.isOnInputPath(edge); });
      (forks ? result.forks : result.others).push_back(node);
      if (isUnsplittable(*node, forks))
        result.unsplittable = node->name();
    }
  }
  return result;
}

void runToLeaves(const autograd::edge_list &roots, const Tensors &gradients) {
  if (!roots.empty())
    autograd::Engine::get_default_engine().execute(roots, gradients, /*keep_graph=*/false,
                                                   /*create_graph=*/false,
                                                   /*accumulate_grad=*/true);
}

} // namespace

struct Tape::Graph {
  autograd::edge_list inputs;
  /// Where the next run starts: the outputs, and after I, the forks with their gradients.
  autograd::edge_list roots;
  Tensors rootGradients;
  std::string unsplittable;

  Tensors withZerosForUnused(Tensors gradients) const {
    gradients.resize(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index)
      if (!gradients[index].defined())
        gradients[index] = inputs[index].function->input_metadata(0).zeros_like();
    return gradients;
  }

  void addRoot(Edge edge, const at::Tensor &gradient) {
    if (!gradient.defined())
      return;
    roots.push_back(std::move(edge));
    rootGradients.push_back(gradient);
  }
};

Tape::Tape() : graph(std::make_unique<Graph>()) {}
Tape::~Tape() = default;

const std::string &Tape::unsplittable() const { return graph->unsplittable; }

void Tape::addInput(at::Tensor &input) {
  autograd::create_gradient_edge(input, makeNode<StageInput>());
  graph->inputs.push_back(autograd::impl::gradient_edge(input));
}

void Tape::setOutputs(const Tensors &outputs) {
  for (const at::Tensor &output : outputs)
    if (output.defined() && output.requires_grad())
      graph->roots.push_back(autograd::impl::gradient_edge(output));
}

Tensors Tape::backward(const Tensors &gradients) {
  runToLeaves(std::exchange(graph->roots, {}), gradients);
  Tensors results;
  for (const Edge &input : graph->inputs)
    results.push_back(std::move(static_cast<StageInput &>(*input.function).gradient));
  return graph->withZerosForUnused(std::move(results));
}

Tensors Tape::backwardInput(const Tensors &gradients, bool maySplit) {
  if (!maySplit && !graph->inputs.empty()) {
    graph->unsplittable = "how the stage was declared";
    return backward(gradients);
  }
  const Survey found = graph->inputs.empty() ? Survey() : survey(graph->roots, graph->inputs);
  if (!(graph->unsplittable = found.unsplittable).empty())
    return backward(gradients);

  std::vector<Witness *> witnesses;
  for (const NodePointer &fork : found.forks) {
    auto witness = std::make_unique<Witness>();
    witnesses.push_back(witness.get());
    fork->add_pre_hook(std::move(witness));
  }
  const autograd::edge_list outputs = std::exchange(graph->roots, {});
  Tensors results;
  if (llvm::any_of(outputs, [&](const Edge &output) { return found.isOnInputPath(output); }))
    results = autograd::Engine::get_default_engine().execute(
        outputs, gradients, /*keep_graph=*/true, /*create_graph=*/false,
        /*accumulate_grad=*/false, graph->inputs);

  for (const auto &[output, gradient] : llvm::zip(outputs, gradients))
    if (!found.isOnInputPath(output))
      graph->addRoot(output, gradient);
  for (const auto &[fork, witness] : llvm::zip(found.forks, witnesses)) {
    for (uint32_t slot = 0; slot < witness->seen.size(); ++slot)
      graph->addRoot({fork, slot}, witness->seen[slot]);
    for (Edge &edge : fork->next_edges())
      if (found.isOnInputPath(edge))
        edge = {};
    // The hooks have had their say, and must not have it again in W.
    fork->pre_hooks().clear();
    fork->tensor_pre_hooks().clear();
    fork->retains_grad_hooks().clear();
  }
  for (const NodePointer &node : found.others)
    node->release_variables();
  return graph->withZerosForUnused(std::move(results));
}

void Tape::backwardWeight() {
  runToLeaves(std::exchange(graph->roots, {}), std::exchange(graph->rootGradients, {}));
}

} // namespace schedc
