"""What the runtime's split backward needs to know of PyTorch's own autograd functions.

The runtime calls these before an I, with nodes of the stage's graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction

from schedc.pipelining.compiled import CompiledCall

_Tensors = list[torch.Tensor]


def is_reentrant_checkpoint(node: Any) -> bool:
    """Only PyTorch's own. Others may call `autograd.grad`, which must find the graph as it is."""
    return getattr(node, "_forward_cls", None) is CheckpointFunction


def on_recompute(node: Any, listener: Callable[[_Tensors, _Tensors], None]) -> None:
    """Has a reentrant checkpoint show `listener` the inputs and outputs that it recomputes."""
    recompute = node.run_function

    def recompute_and_show(*inputs: Any) -> Any:
        outputs = recompute(*inputs)
        listener(_tensors_among(inputs), _tensors_among(outputs))
        return outputs

    node.run_function = recompute_and_show


def postpone(node: Any, weight_edges: Sequence[int]) -> CompiledCall | None:
    """Has a compiled function leave to W what it can of the gradients of `weight_edges`."""
    if not hasattr(getattr(node, "_forward_cls", None), "_lazy_backward_info"):
        return None
    call = CompiledCall(node, weight_edges)
    return call if call.edges else None


def _tensors_among(values: Any) -> _Tensors:
    if isinstance(values, torch.Tensor):
        return [values]
    return [value for value in values if isinstance(value, torch.Tensor)]
