#include "python/bindings/PythonFrontend.h"

#include "runtime/execute/Ownership.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <ATen/ops/empty.h>
#include <pybind11/functional.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/utils/pybind.h>

namespace schedc {
namespace {

/// A Python object that any thread may let go of, with or without the GIL.
using Held = std::shared_ptr<c10::SafePyObject>;

Held hold(py::object object) {
  return std::make_shared<c10::SafePyObject>(object.release().ptr(), getPyInterpreter());
}

py::handle handleOf(const Held &held) { return held->ptr(getPyInterpreter()); }

py::object objectOf(const NodePointer &node) {
  return py::reinterpret_steal<py::object>(autograd::functionToPyObject(node));
}

/// W's half of a custom function's backward. The gradient that starts it is a dummy.
class WeightGraph final : public Node {
public:
  WeightGraph(const Fork &fork, Held call, Tensors operands)
      : Node(fork.node->sequence_nr(), autograd::edge_list(fork.weights)), call(std::move(call)),
        operands(std::move(operands)) {}

  std::string name() const override { return "PostponedWeightBackward"; }

private:
  Tensors apply(Tensors &&) override {
    const py::gil_scoped_acquire gil;
    const py::object results = handleOf(call).attr("run_weight_half")(std::exchange(operands, {}));
    Tensors gradients(num_outputs());
    for (const auto &[edge, gradient] : results.cast<std::map<size_t, at::Tensor>>())
      gradients[edge] = gradient;
    return gradients;
  }

  const Held call;
  Tensors operands;
};

class PostponedGraph final : public Postponement {
public:
  PostponedGraph(Fork fork, Held call) : Postponement(std::move(fork)), call(std::move(call)) {}

  /// Straight after the node has run.
  void takeOperands() {
    std::optional<Tensors> operands;
    {
      const py::gil_scoped_acquire gil;
      operands = handleOf(call).attr("take_operands")().cast<std::optional<Tensors>>();
    }
    if (!operands)
      return;
    for (at::Tensor &operand : *operands)
      operand = owned(std::move(operand));
    // On the node's device, so that the engine runs W's half on that device's thread and stream.
    const at::Tensor dummy = at::empty({0}, fork.node->device());
    const NodePointer half = makeNode<WeightGraph>(fork, call, std::move(*operands));
    roots.add({half, half->add_input_metadata(dummy)}, dummy);
  }

  void leaveFor(Roots &weightRoots) override {
    for (auto &&[edge, gradient] : llvm::zip(roots.edges, roots.gradients))
      weightRoots.add(edge, gradient);
  }

  std::string obstacle() const override {
    const py::gil_scoped_acquire gil;
    return handleOf(call).attr("obstacle").cast<std::string>();
  }

private:
  const Held call;
  Roots roots;
};

struct GraphHook final : autograd::FunctionPostHook {
  explicit GraphHook(std::weak_ptr<PostponedGraph> graph) : graph(std::move(graph)) {}

  Tensors operator()(const Tensors &outputs, const Tensors &inputs) override {
    const std::shared_ptr<PostponedGraph> alive = graph.lock();
    if (!alive)
      return outputs;
    // The engine keeps the node's inputs for these hooks alone. Once the last has let go of them, a
    // gradient that nobody else has can wait for W without a copy.
    if (alive->fork.node->post_hooks().back().get() == this)
      const_cast<Tensors &>(inputs).clear();
    alive->takeOperands();
    return outputs;
  }

  const std::weak_ptr<PostponedGraph> graph;
};

/// What Python's autograd holds in place of a saved tensor.
struct Packed {
  Unpack unpack;
};

class PythonFrontend final : public Frontend {
public:
  void runBackward(llvm::function_ref<void()> body) override {
    using Stash = at::impl::ThreadLocalPythonObjects;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the original changes below.
    const auto stash = Stash::get_state();
    Held group;
    {
      const py::gil_scoped_acquire gil;
      group = hold(getGraphExecGroup());
      // As torch.autograd.backward does: the engine's threads read the compiler's settings there.
      Stash::set("context", hold(py::reinterpret_steal<py::object>(PyContext_CopyCurrent())));
    }
    const auto restore = llvm::make_scope_exit([&] {
      const py::gil_scoped_acquire gil;
      const py::error_scope keepError; // A backward that fails leaves its error pending.
      Stash::set_state(stash);
      setGraphExecGroup(handleOf(group));
    });
    body();
  }

  void runWithPack(const Pack &pack, llvm::function_ref<void()> body) override {
    {
      const py::gil_scoped_acquire gil;
      const py::cpp_function packHook(
          [pack](const at::Tensor &tensor) { return py::cast(Packed{pack(tensor)}); });
      const py::cpp_function unpackHook([](const Packed &packed) { return packed.unpack(); });
      savedTensorHooks.attr("_push_saved_tensors_default_hooks")(
          module.attr("hidden_from_checkpoints")(packHook), unpackHook);
    }
    const auto pop = llvm::make_scope_exit([&] {
      const py::gil_scoped_acquire gil;
      const py::error_scope keepError;
      savedTensorHooks.attr("_pop_saved_tensors_default_hooks")();
    });
    body();
  }

  // Only on demand, since the engine takes the GIL at every node to copy the group.
  void shareRecomputation() override {
    const py::gil_scoped_acquire gil;
    setGraphExecGroup(handleOf(checkpointGroup));
  }

  bool isReentrantCheckpoint(const NodePointer &node) override {
    const py::gil_scoped_acquire gil;
    return module.attr("is_reentrant_checkpoint")(objectOf(node)).cast<bool>();
  }

  void onRecompute(const NodePointer &node, const Recomputed &listener) override {
    const py::gil_scoped_acquire gil;
    module.attr("on_recompute")(objectOf(node), py::cpp_function(listener));
  }

  std::shared_ptr<Postponement> postpone(const Fork &fork) override {
    if (!fork.node->post_hooks().empty()) // Such a hook may read or replace a weight's gradient.
      return nullptr;
    const py::gil_scoped_acquire gil;
    std::vector<size_t> candidates;
    for (const auto &[index, edge] : llvm::enumerate(fork.weights))
      if (edge.is_valid())
        candidates.push_back(index);
    const py::object call = module.attr("postpone")(objectOf(fork.node), candidates);
    if (call.is_none())
      return nullptr;

    Fork postponed{fork.node, autograd::edge_list(fork.weights.size())};
    for (const size_t index : call.attr("edges").cast<std::vector<size_t>>())
      postponed.weights[index] = fork.weights[index];
    auto graph = std::make_shared<PostponedGraph>(std::move(postponed), hold(call));
    fork.node->add_post_hook(std::make_unique<GraphHook>(graph));
    return graph;
  }

private:
  const py::module_ module = py::module_::import("schedc.pipelining.backward");
  const py::module_ savedTensorHooks = py::module_::import("torch._C._autograd");
  /// Through Python, since LibTorch keeps the group in another place from version to version.
  const py::object getGraphExecGroup =
      py::module_::import("torch._C").attr("_get_graph_exec_group");
  const py::object setGraphExecGroup =
      py::module_::import("torch._C").attr("_set_graph_exec_group");
  /// Within one group, a checkpoint recomputes once for all backwards.
  const Held checkpointGroup =
      hold(py::module_::import("torch.utils.checkpoint").attr("GraphExecGroup")());
};

} // namespace

void defineFrontendTypes(pybind11::module_ &module) {
  const py::class_<Packed> packed(module, "Packed");
}

std::shared_ptr<Frontend> makePythonFrontend() { return std::make_shared<PythonFrontend>(); }

} // namespace schedc
