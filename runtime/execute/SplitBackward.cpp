// I is an ordinary backward over the nodes that lead to the inputs, so checkpoints, hooks and
// custom functions meet nothing unusual. Two things keep the weights' work out of it. Take the node
// of y = x @ w + b, which has edges to x, w and b:
//
// - The product is postponed. It computes x's gradient, and keeps x and y's gradient for W.
// - The edge to b is diverted into a sink, which keeps the gradient that arrives.
//
// W then runs the engine from the product and from b. So every other node runs once, and a weight
// that is used twice gets the sum of both gradients at once.

#include "runtime/execute/SplitBackward.h"

#include "runtime/execute/Products.h"
#include "runtime/execute/Survey.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

#include <torch/csrc/autograd/functions/tensor.h>

namespace schedc {
namespace {

int64_t elementsAt(const Edge &edge) {
  const autograd::InputMetadata &metadata = edge.function->input_metadata(edge.input_nr);
  int64_t count = 1;
  if (!metadata.is_nested_tensor())
    for (const c10::SymInt &size : metadata.shape_as_dim_vector())
      count *= size.expect_int();
  return count;
}

int64_t elementsAt(const autograd::edge_list &edges) {
  int64_t count = 0;
  for (const Edge &edge : edges)
    count += edge.is_valid() ? elementsAt(edge) : 0;
  return count;
}

std::string nameOfCustom(const Node &node) { return "the custom function " + node.name(); }

class Splitter : public std::enable_shared_from_this<Splitter> {
public:
  Splitter(int stage, Frontend &frontend) : stage(stage), frontend(frontend) {}

  Remainder run(Roots outputs, const autograd::edge_list &inputs) {
    const auto survey = std::make_shared<Survey>(outputs.edges, inputs, frontend);
    Roots urgent;
    Roots later;
    for (auto &&[edge, gradient] : llvm::zip(outputs.edges, outputs.gradients)) {
      Roots &roots = survey->isUrgent(edge) ? urgent : later;
      roots.add(std::move(edge), std::move(gradient));
    }
    prepare(survey, std::move(later));
    const autograd::edge_list keepsNodes = urgent.edges; // The survey has only their addresses.
    std::move(urgent).run();

    for (Graph &graph : graphs)
      remainder.runs.push_back(finish(graph));
    remainder.obstacle = mainObstacle();
    if (elementsInWeight == 0 && survey->customFunction)
      remainder.suspect = nameOfCustom(*survey->customFunction);
    return std::move(remainder);
  }

private:
  struct Diversion {
    Edge sink;
    Edge original;
  };

  /// What one run of the engine leaves for W.
  struct Graph {
    Roots roots;
    std::vector<std::shared_ptr<Postponement>> postponements = {};
    std::vector<Diversion> diversions = {};
  };

  void prepare(const std::shared_ptr<Survey> &survey, Roots later) {
    if (survey->branchesReadSaved) {
      frontend.shareRecomputation();
      remainder.readsSavedTensors = true;
    }
    Graph graph{std::move(later)};
    llvm::SmallDenseSet<unsigned, 32> waitingBranches;
    const auto markWaiting = [&](const autograd::edge_list &edges) {
      for (const Edge &edge : edges)
        if (edge.is_valid())
          waitingBranches.insert(survey->branchOf(edge));
    };
    markWaiting(graph.roots.edges);

    Products products(frontend);
    const std::vector<Fork> forks = std::exchange(survey->forks, {});
    for (const Fork &fork : forks) {
      const bool isCustom = isCustomFunction(*fork.node);
      std::shared_ptr<Postponement> postponement =
          isCustom ? frontend.postpone(fork) : products.postpone(fork);
      // What a custom function computes in I may be as large as the weight. So it does not wait
      // for W, unless its branch must wait for another reason.
      if (!isCustom)
        markWaiting(fork.weights);
      else if (!postponement)
        elementsInInput[nameOfCustom(*fork.node)] += elementsAt(fork.weights);
      else if (postponement->obstacle().empty())
        markWaiting(postponement->fork.weights);
      if (!isCustom && !postponement && !survey->leadsToInput(*fork.node))
        elementsInInput["a weight that passes through " + fork.node->name()] +=
            elementsAt(fork.weights);
      if (postponement)
        graph.postponements.push_back(std::move(postponement));
    }
    for (const Fork &fork : forks)
      for (const auto &[index, edge] : llvm::enumerate(fork.weights))
        if (edge.is_valid() && waitingBranches.contains(survey->branchOf(edge)))
          graph.diversions.push_back(divert(*fork.node, index));
    graphs.push_back(std::move(graph));

    for (const NodePointer &checkpoint : std::exchange(survey->checkpoints, {}))
      frontend.onRecompute(checkpoint, [self = weak_from_this(), survey](const Tensors &inputs,
                                                                         const Tensors &outputs) {
        if (const std::shared_ptr<Splitter> alive = self.lock())
          alive->prepare(
              std::make_shared<Survey>(edgesOf(outputs), edgesOf(inputs), alive->frontend, survey),
              {});
      });
  }

  Diversion divert(Node &node, size_t index) const {
    const Edge original = node.next_edge(index);
    const Edge sink(makeNode<GradientSink>(stage, original), 0);
    node.next_edges()[index] = sink;
    // A write into a slice wraps another node, and checks that their edges agree.
    if (auto *write = dynamic_cast<autograd::CopySlices *>(&node); write && write->fn && index > 0)
      write->fn->next_edges()[index] = sink;
    return {sink, original};
  }

  Roots finish(Graph &graph) {
    for (const std::shared_ptr<Postponement> &postponement : graph.postponements) {
      const std::string obstacle = postponement->obstacle();
      (obstacle.empty() ? elementsInWeight : elementsInInput[obstacle]) +=
          elementsAt(postponement->fork.weights);
      postponement->leaveFor(graph.roots);
    }
    for (const Diversion &diversion : graph.diversions)
      graph.roots.add(diversion.original, GradientSink::endOf(diversion.sink).take());
    return std::move(graph.roots);
  }

  /// The weights' sizes stand for the work that their gradients take.
  std::string mainObstacle() const {
    int64_t total = 0;
    for (const auto &[obstacle, elements] : elementsInInput)
      total += elements;
    if (total <= elementsInWeight)
      return "";
    return std::ranges::max_element(elementsInInput, llvm::less_second())->first;
  }

  const int stage;
  Frontend &frontend;
  std::vector<Graph> graphs;
  Remainder remainder;
  /// How many weights have their gradients computed in I, by cause, and how many in W.
  std::map<std::string, int64_t> elementsInInput;
  int64_t elementsInWeight = 0;
};

} // namespace

Remainder runInputHalf(int stage, Roots outputs, const autograd::edge_list &inputs,
                       Frontend &frontend) {
  return std::make_shared<Splitter>(stage, frontend)->run(std::move(outputs), inputs);
}

} // namespace schedc
