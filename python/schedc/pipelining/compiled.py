"""Runs the backward of a `torch.compile` region in two halves.

To autograd such a backward is one node. Its class, which AOTAutograd made, still has the graph, so
that is cut once, and I's half is compiled again. PyTorch's own code before and after the graph runs
as ever, and a node that the runtime has not asked about runs whole.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Proxy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from schedc.pipelining.partition import Halves, partition

_CALL = "_schedc_call"
_REGIONS = "_schedc_regions"
_TAKEN = object()
#: The position of each argument that is a weight, and its number of dimensions.
_Weights = tuple[tuple[int, int], ...]


class CompiledCall:
    """One node's backward, from before its I to its W."""

    def __init__(self, node: Any, weight_edges: Sequence[int]) -> None:
        # The node has an edge for each tensor that it took, and a valid one if that needs a
        # gradient. The backward has a result for each argument of any type.
        ends = node.next_functions
        valid = [edge for edge, (end, _) in enumerate(ends) if end is not None]
        needed = [place for place, needs in enumerate(node.needs_input_grad) if needs]
        edge_of = dict(zip(needed, valid, strict=True))
        weights = tuple(
            (place, _dimensions_at(*ends[edge]))
            for place, edge in edge_of.items()
            if edge in weight_edges
        )
        self._region = _Region.of(node._forward_cls, weights)
        self._edge_of = {place: edge_of[place] for place in self._region.postponed}
        #: Of the gradients that it leaves to W, or would but for `obstacle`.
        self.edges = list(weight_edges if self._region.obstacle else self._edge_of.values())
        self._outputs: list[Any] = []
        self._fresh_operands: list[Any] | None = None
        self._operands: list[Any] = []
        if self._edge_of and not self._region.obstacle:
            setattr(node, _CALL, self)

    @property
    def obstacle(self) -> str:
        return "" if self._outputs else self._region.obstacle

    def run_input_half(self, arguments: list[Any]) -> list[Any] | None:
        """Gives the graph's outputs, with stand-ins for W's, or None if it must run whole."""
        if (results := self._region.run_input_half(arguments)) is None:
            return None
        outputs, self._fresh_operands = results
        self._outputs = self._region.outputs_to_keep(outputs)
        return outputs

    def without_stand_ins(self, gradients: Sequence[Any]) -> tuple[Any, ...]:
        postponed = self._edge_of if self._outputs else {}
        return tuple(
            None if place in postponed else gradient for place, gradient in enumerate(gradients)
        )

    def take_operands(self) -> list[torch.Tensor] | None:
        """The runtime keeps the activations and gradients, and hands them back for W.

        None unless I's half has run since the last call.
        """
        if (operands := self._fresh_operands) is None:
            return None
        self._fresh_operands = None
        self._operands = [_TAKEN if _is_activation(operand) else operand for operand in operands]
        return [operand for operand in operands if _is_activation(operand)]

    def run_weight_half(self, taken: list[torch.Tensor]) -> dict[int, torch.Tensor]:
        """Gives the gradients by edge."""
        returned = iter(taken)
        operands = [next(returned) if operand is _TAKEN else operand for operand in self._operands]
        gradients = self._region.run_weight_half(operands, self._outputs)
        self._outputs, self._operands = [], []
        return {self._edge_of[place]: gradient for place, gradient in gradients.items()}


def _dimensions_at(node: Any, slot: int) -> int:
    return len(node._input_metadata[slot].shape)


def _is_activation(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)


class _Region:
    """A compiled function's backward, cut for one choice of which arguments are weights."""

    @staticmethod
    def of(function: Any, weights: _Weights) -> "_Region":
        if not hasattr(function, _REGIONS):
            setattr(function, _REGIONS, {})
            _intercept(function)
        regions: dict[_Weights, _Region] = getattr(function, _REGIONS)
        if weights not in regions:
            regions[weights] = _Region(function, weights)
        return regions[weights]

    def __init__(self, function: Any, weights: _Weights) -> None:
        # A subclass's gradient, such as a DTensor, is built from several outputs of the graph.
        subclasses = function.maybe_subclass_metadata
        self._recipes = subclasses.grad_input_metas if subclasses else None
        #: For each of the weights' outputs: a tensor that PyTorch can wrap as it would that one.
        self._stand_ins = {
            position: torch.empty([0] * dimensions)
            for place, dimensions in weights
            for position in self._outputs_of(place)
        }
        #: Why it runs whole, although it may have products to leave to W.
        self.obstacle = ""
        self._halves: Halves | None = None
        try:
            self._halves = partition(_graph_of(function), set(self._stand_ins))
        except Exception as error:  # The graph is PyTorch's private matter, and runs well whole.
            self._give_up("that cannot be cut", error)
        late = set(self._halves.postponed if self._halves else ())
        #: The arguments whose gradients W computes.
        self.postponed = [
            place for place, _ in weights if late.intersection(self._outputs_of(place))
        ]
        if self._halves:
            self._input_half = _compile_like(function, self._halves.input_half)

    def _give_up(self, predicate: str, error: Exception) -> None:
        reason = str(error).strip().partition("\n")[0]
        self.obstacle = f"a compiled graph {predicate} ({reason})"

    def run_input_half(self, arguments: list[Any]) -> tuple[list[Any], list[Any]] | None:
        """Gives the outputs and W's operands."""
        if self.obstacle or not self._halves:
            return None
        try:
            results = list(self._input_half(*arguments))
        except (
            torch._dynamo.exc.TorchDynamoException,
            torch._dynamo.exc.FailOnRecompileLimitHit,
        ) as error:  # Nothing has run yet.
            self._give_up("whose first half does not compile", error)
            return None
        arguments.clear()
        count = len(results) - len(self._halves.weight_half.graph.find_nodes(op="placeholder"))
        for position in self._halves.postponed:
            results[position] = self._stand_ins[position]
        return results[:count], results[count:]

    def outputs_to_keep(self, outputs: list[Any]) -> list[Any]:
        """The other parts of W's gradients, such as a DTensor's mesh, in their places."""
        kept = {position for place in self.postponed for position in self._outputs_of(place)}
        return [output if position in kept else None for position, output in enumerate(outputs)]

    def run_weight_half(self, operands: list[Any], outputs: list[Any]) -> dict[int, torch.Tensor]:
        """Gives the gradients by argument."""
        assert self._halves
        results = self._halves.weight_half.forward(*operands)
        for position, result in zip(self._halves.postponed, results, strict=True):
            outputs[position] = result
        return {place: self._gradient_of(place, outputs) for place in self.postponed}

    def _outputs_of(self, argument: int) -> range:
        if not self._recipes:
            return range(argument, argument + 1)
        counts = [getattr(recipe, "arg_count", 1) for recipe in self._recipes[: argument + 1]]
        return range(sum(counts[:-1]), sum(counts))

    def _gradient_of(self, argument: int, outputs: list[Any]) -> Any:
        if self._recipes and hasattr(self._recipes[argument], "creation_fn"):
            return self._recipes[argument].creation_fn(outputs, is_runtime=True)
        return outputs[self._outputs_of(argument).start]


def _intercept(function: Any) -> None:
    """`_backward_impl` runs the graph, and `backward` prepares for that and wraps its outputs."""
    run_whole, backward = function._backward_impl, function.backward

    def run_graph(node: Any, arguments: list[Any]) -> Any:
        if (call := _call_of(node)) and not _must_compile_whole(function):
            node.maybe_clear_saved_tensors()
            if (outputs := call.run_input_half(arguments)) is not None:
                return outputs
        return run_whole(node, arguments)

    def backward_without_stand_ins(node: Any, *gradients: Any) -> Any:
        results = backward(node, *gradients)
        if call := _call_of(node):
            delattr(node, _CALL)  # Should the node run again, it runs whole.
            return call.without_stand_ins(results)
        return results

    function._backward_impl = staticmethod(run_graph)
    function.backward = staticmethod(backward_without_stand_ins)


def _call_of(node: Any) -> CompiledCall | None:
    """None within a hook's own call of `autograd.grad`, which is not ours to finish."""
    return getattr(node, _CALL, None) if torch.autograd._is_checkpoint_valid() else None


def _must_compile_whole(function: Any) -> bool:
    """Under DDP, PyTorch cuts a graph into pieces, and tells their backwards apart by the order in
    which it compiles them. So each runs whole once."""
    context = getattr(function._lazy_backward_info, "saved_context", None)
    return function.compiled_bw is None and getattr(context, "ddp_optimizer_ctx", None) is not None


def _graph_of(function: Any) -> torch.fx.GraphModule:
    kept = function._lazy_backward_info
    if function.metadata.is_rng_op_functionalized:
        raise NotImplementedError("it keeps its own random state")
    if hasattr(kept, "bw_module"):
        return kept.bw_module
    with _TraceSymbolicSizes():  # PyTorch's cache has only the source, which it traces again.
        graph = kept.bw_module_fn()
    if any("triton_kernel" in str(node.target) for node in graph.graph.nodes):
        raise NotImplementedError("it is cached, and numbers Triton kernels as another process did")
    return graph


class _TraceSymbolicSizes(TorchFunctionMode):
    """An operator such as `full([2, n])` overlooks by itself that `n` is being traced."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(leaf, Proxy) for leaf in tree_leaves((args, kwargs))):
            return Proxy.__torch_function__(func, (Proxy,), args, kwargs)
        return func(*args, **kwargs or {})


def _compile_like(function: Any, half: torch.fx.GraphModule) -> Callable[..., Any]:
    """With Inductor if that compiled the forward. Other back ends' graphs run as they are."""
    forward: Callable[..., Any] = half.forward
    by_inductor = type(inspect.unwrap(function.compiled_fw)).__name__ == "CompiledFxGraph"
    # Outside Inductor, its operators for random numbers would not repeat the forward's.
    if by_inductor or any("inductor" in str(node.target) for node in half.graph.nodes):
        forward = torch.compile(forward, fullgraph=True)
    return forward
