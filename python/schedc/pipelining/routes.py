"""How values travel between the stages of a traced model.

PyTorch's tracer gives a graph with one call for each stage. A value that skips stages, and an input
of the model that a later stage uses, are handed on from stage to stage. So the stages form a chain,
which any schedule can run.
"""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.distributed.pipelining import _utils
from torch.utils._pytree import tree_flatten, tree_map_only

#: PyTorch's own error for this, which it renamed after 2.11.
_Mismatch: Any = getattr(_utils, "PipeliningMetadataError", None) or _utils.PipeliningShapeError


class TracedInputs:
    """The inputs that the model was traced with. Its graph holds for those shapes alone."""

    def __init__(
        self, forward: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._positional = [
            name
            for name, parameter in inspect.signature(forward).parameters.items()
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        examples = tree_map_only(torch.Tensor, _without_data, self._by_name(args, kwargs))
        self._examples = {name: tree_flatten(value) for name, value in examples.items()}

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A microbatch's inputs in the order of the graph's."""
        given = self._by_name(args, kwargs)
        if given.keys() != self._examples.keys():
            raise TypeError(
                f"the model was traced with the inputs {list(self._examples)}, but the first "
                f"stage's rank has passed {list(given)}"
            )
        inputs = []
        for name, (examples, structure) in self._examples.items():
            for example, value in zip(examples, structure.flatten_up_to(given[name]), strict=True):
                if difference := _difference(example, value):
                    raise _Mismatch(
                        f"input {name!r} has a {difference}. A trace holds only for its example, "
                        "which stands for one microbatch; schedc.pipelining.split takes any shapes"
                    )
                inputs.append(value)
        return inputs

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        unnamed = (f"args[{index}]" for index in range(len(self._positional), len(args)))
        return dict(**dict(zip([*self._positional, *unnamed], args, strict=False)), **kwargs)


@dataclass(frozen=True)
class Route:
    """One stage's part of the graph."""

    #: What arrives: the model's inputs, or what the stage before has sent.
    received: list[fx.Node]
    call: fx.Node
    #: What the later stages need. For the last stage, the model's outputs.
    sent: list[Any]

    def run(self, module: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        values = dict(zip(self.received, inputs, strict=True))
        result = values[self.call] = module(*fx.map_arg(self.call.args, values.__getitem__))
        for part in _parts_of(self.call):
            values[part] = result[part.args[1]]
        return tuple(fx.map_arg(self.sent, values.__getitem__))


def routes_in(graph: fx.Graph) -> list[Route]:
    calls = [node for node in graph.nodes if node.op == "call_module"]
    received = [node for node in graph.nodes if node.op == "placeholder"]
    (output,) = graph.find_nodes(op="output")
    routes = []
    for index, call in enumerate(calls[:-1]):
        later = {*calls[index + 1 :], output}
        at_hand = [*received, call, *_parts_of(call)]
        sent = [node for node in at_hand if not later.isdisjoint(node.users)]
        routes.append(Route(received, call, sent))
        received = sent
    outputs = output.args[0]
    last = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    return [*routes, Route(received, calls[-1], last)]


def _parts_of(call: fx.Node) -> list[fx.Node]:
    """The nodes that each take one output of a stage that has several."""
    return [user for user in call.users if user.target is operator.getitem]


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _difference(example: Any, value: Any) -> str | None:
    if not isinstance(example, torch.Tensor) or not isinstance(value, torch.Tensor):
        if type(value) is type(example) and value == example:
            return None
        traced, given = ("a tensor" if torch.is_tensor(x) else repr(x) for x in (example, value))
        return f"value mismatch: traced with {traced}, but given {given}"
    if value.shape != example.shape:
        return f"shape mismatch: traced with {list(example.shape)}, but given {list(value.shape)}"
    if value.dtype != example.dtype:
        return f"dtype mismatch: traced with {example.dtype}, but given {value.dtype}"
    return None


@dataclass(frozen=True)
class PipeInfo:
    """What a stage needs to know of the whole traced model. The first three are PyTorch's."""

    graph: fx.Graph
    num_stages: int
    has_loss_and_backward: bool
    inputs: TracedInputs
    #: For each stage: the weights that other stages hold too, each with its names in this one.
    ties: list[dict[str, list[str]]]
