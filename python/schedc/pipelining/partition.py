"""Cuts the graph of a compiled backward into I's half and W's.

W gets the matrix products that serve weights alone, and what follows from them. Everything else
stays in I, where the compiler can fuse it, and where it frees its operands sooner.
"""

import copy
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Graph, GraphModule, Node

_aten = torch.ops.aten
_PRODUCTS = {
    _aten.mm,
    _aten.addmm,
    _aten.bmm,
    _aten.baddbmm,
    _aten.convolution_backward,
    _aten._grouped_mm,
    _aten._scaled_mm,
}
#: W repeats these, so that products which read one tensor in several shapes keep it only once.
_VIEWS = {_aten.view, _aten._unsafe_view, _aten.permute, _aten.t, _aten.transpose, _aten.detach}


@dataclass(frozen=True)
class Halves:
    #: From the backward's arguments to its outputs, with None for W's, and then W's operands.
    input_half: GraphModule
    #: From those operands to W's outputs.
    weight_half: GraphModule
    #: The positions of W's outputs among the backward's.
    postponed: list[int]


def partition(backward: GraphModule, weight_outputs: set[int]) -> Halves | None:
    """None if no product serves only the outputs at `weight_outputs`."""
    graph = copy.deepcopy(backward.graph)
    _separate_convolutions(graph)
    outputs = list(graph.output_node().args[0])
    late = _find_late(
        graph, [output for place, output in enumerate(outputs) if place not in weight_outputs]
    )
    postponed = [
        place for place, output in enumerate(outputs) if isinstance(output, Node) and output in late
    ]
    if not postponed:
        return None

    repeated = _ancestors(_arguments_of(late), only_views=True)
    in_weight_half = [node for node in graph.nodes if node in late or node in repeated]
    operands = [node for node in _arguments_of(in_weight_half) if node not in in_weight_half]
    weight_half = _extract(operands, in_weight_half, [outputs[place] for place in postponed])
    # Its operands may come with other strides than they were traced with.
    for node in weight_half.nodes:
        if _operator_of(node) in (_aten.view, _aten._unsafe_view):
            node.target = _aten.reshape.default

    input_half = _extract(
        graph.find_nodes(op="placeholder"),
        [n for n in graph.nodes if n.op not in ("placeholder", "output") and n not in late],
        [None if place in postponed else output for place, output in enumerate(outputs)] + operands,
    )
    return Halves(GraphModule(backward, input_half), GraphModule(backward, weight_half), postponed)


def _find_late(graph: Graph, urgent_outputs: Sequence[object]) -> dict[Node, None]:
    """The nodes of W's half, in order."""
    pinned = [output for output in urgent_outputs if isinstance(output, Node)]
    for node in graph.nodes:
        if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            return {}  # It could write to one of W's operands.
        # W runs without the compiler, so it cannot take what needs that, or needs exact strides.
        needs_compiler = isinstance(node.target, torch._ops.HigherOrderOperator)
        is_for_effect = node.op == "call_function" and not node.users
        if needs_compiler or is_for_effect or _operator_of(node) is _aten.as_strided:
            pinned.append(node)
    urgent = _ancestors(pinned)
    late: dict[Node, None] = {}
    for node in graph.nodes:
        follows = any(source in late for source in node.all_input_nodes)
        if node.op == "output" or node in urgent:
            continue
        if follows or _operator_of(node) in _PRODUCTS:
            late[node] = None
    return late


def _separate_convolutions(graph: Graph) -> None:
    """One operator gives the gradients of a convolution's input, weight and bias."""
    for node in graph.find_nodes(op="call_function", target=_aten.convolution_backward.default):
        *operands, (for_input, _, for_bias) = node.args
        for user in list(node.users):
            if user.target is operator.getitem and user.args[1] == 1 and len(node.users) > 1:
                with graph.inserting_before(node):
                    own = graph.call_function(node.target, (*operands, [False, True, False]))
                user.replace_input_with(node, own)
                node.args = (*operands, [for_input, False, for_bias])


def _operator_of(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def _arguments_of(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes))


def _ancestors(nodes: list[Node], only_views: bool = False) -> set[Node]:
    """Those of `nodes` too. With `only_views`, the search ends at anything else."""
    found: set[Node] = set()
    while nodes:
        node = nodes.pop()
        if node not in found and (not only_views or _operator_of(node) in _VIEWS):
            found.add(node)
            nodes.extend(node.all_input_nodes)
    return found


def _extract(inputs: Sequence[Node], body: Sequence[Node], outputs: Sequence[object]) -> Graph:
    graph = Graph()
    copies = {node: graph.placeholder(f"input_{place}") for place, node in enumerate(inputs)}
    for node in body:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}
    graph.output(torch.fx.map_arg(tuple(outputs), copies.__getitem__))
    return graph
