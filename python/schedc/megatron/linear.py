"""Runs the backward of Megatron's linear layers in two halves.

To autograd that backward is one node, which computes both products. Each half here is a call of
the very same function, with a context in which the other product is skipped or empty. So the
collectives, the fused kernels and the flags for the gradient buffer stay Megatron's.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from megatron.core.tensor_parallel import gather_from_sequence_parallel_region

#: The node's edges to these, and the places of their gradients among its results.
_WEIGHT, _BIAS = 1, 2


def postpone_linear(node: Any, weight_edges: Sequence[int]) -> "LinearCall | None":
    # Under defer_embedding_wgrad_compute, the output layer puts off its product by itself.
    is_deferred = node.grad_output_buffer is not None
    if is_deferred or _WEIGHT not in weight_edges:
        return None
    return LinearCall(node, [edge for edge in (_WEIGHT, _BIAS) if edge in weight_edges])


class LinearCall:
    """One node's backward, from before its I to its W."""

    obstacle = ""

    def __init__(self, node: Any, edges: Sequence[int]) -> None:
        self.edges = edges
        self._backward = node._forward_cls.backward
        self._context = dict(vars(node))
        self._operands: list[torch.Tensor] | None = None
        self._weight: Any = None
        # The engine looks this up on the node, so other nodes run as ever. A reference back to the
        # node would make a cycle, but only until the node has run.
        node.apply = lambda gradient: self._run_input_half(node, gradient)

    def _run_input_half(self, node: Any, gradient: torch.Tensor) -> Any:
        if not torch.autograd._is_checkpoint_valid():  # A hook's own call of autograd.grad.
            return self._backward(node, gradient)
        del node.apply  # Should the node run again, it runs whole.
        activation, self._weight = node.saved_tensors
        node.maybe_clear_saved_tensors()  # The activation then needs no copy to wait for W.
        # Megatron can defer the product into a list, but only on its fused path. That path marks
        # the weight as done, unless it gets one without Megatron's attributes.
        deferred: list[torch.Tensor] = []
        gradients = self._run(
            gradient,
            saved_tensors=(activation, self._weight.detach()),
            gradient_accumulation_fusion=True,
            grad_output_buffer=deferred,
            wgrad_deferral_limit=0,
            use_bias=node.use_bias and _BIAS not in self.edges,
        )
        if len(deferred) != 1 or gradients[_WEIGHT] is not None:
            raise RuntimeError(
                "this version of Megatron's linear layer did not leave its weight's gradient to W: "
                "use a schedule with whole backwards, such as 1f1b"
            )
        self._operands = [activation, *deferred]
        return gradients

    def take_operands(self) -> list[torch.Tensor] | None:
        operands, self._operands = self._operands, None
        return operands

    def run_weight_half(self, taken: list[torch.Tensor]) -> dict[int, torch.Tensor]:
        activation, gradient = taken
        if self._context["sequence_parallel"]:
            activation = gather_from_sequence_parallel_region(
                activation, group=self._context["tp_group"]
            )
        # With no columns, the input's gradient costs nothing. The attributes are shared, so the
        # gradient buffer and its flags are the real weight's.
        empty_weight = self._weight.new_empty(len(self._weight), 0)
        empty_weight.__dict__ = self._weight.__dict__
        gradients = self._run(
            gradient,
            saved_tensors=(activation, empty_weight),
            sequence_parallel=False,
            allreduce_dgrad=False,
            use_bias=_BIAS in self.edges,
        )
        return {edge: gradients[edge] for edge in self.edges if gradients[edge] is not None}

    def _run(self, gradient: torch.Tensor, **changes: Any) -> Any:
        return self._backward(SimpleNamespace(**self._context | changes), gradient)
