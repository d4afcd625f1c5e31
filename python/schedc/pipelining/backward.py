"""What the runtime needs to know of checkpoints and other custom autograd functions.

It calls those that take a node before an I, with the nodes of the stage's graph.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.utils.checkpoint import CheckpointFunction

from schedc.pipelining.compiled import CompiledCall

_Tensors = list[torch.Tensor]


class PostponedCall(Protocol):
    """One node's backward, which leaves the gradients of `edges` to W unless it has an obstacle."""

    @property
    def edges(self) -> Sequence[int]: ...

    @property
    def obstacle(self) -> str: ...

    def take_operands(self) -> _Tensors | None:
        """Straight after the node has run: what the runtime keeps for W. None if it ran whole."""

    def run_weight_half(self, taken: _Tensors) -> dict[int, torch.Tensor]:
        """Gives the gradients by edge."""


#: Functions that call their `run_function` again, and then `backward` on its outputs. An unknown
#: one may call `autograd.grad`, which must find the graph as it is.
REENTRANT_CHECKPOINTS: set[type] = {CheckpointFunction}
#: A trainer's own functions that can split, each with its form of `postpone`.
POSTPONERS: dict[type, Callable[[Any, Sequence[int]], PostponedCall | None]] = {}


class _RuntimePack(functools.partial[Any]):
    """The pack hook of an R or an O."""


def hidden_from_checkpoints(pack: Callable[[torch.Tensor], Any]) -> Any:
    """For the hook of an R or an O. Newer versions of selective checkpointing refuse to run under
    a hook that they take for the user's, unless the model says whether it may see their cache."""
    hook: Any = _RuntimePack(pack)
    hook._checkpoint_internal, hook._user_hooks = True, None
    return hook


def model_packs_saved_tensors() -> bool:
    """Whether a hook that is not the runtime's, such as a checkpoint's, gets what is saved now."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and not isinstance(hooks[0], _RuntimePack)


def is_reentrant_checkpoint(node: Any) -> bool:
    return getattr(node, "_forward_cls", None) in REENTRANT_CHECKPOINTS


def on_recompute(node: Any, listener: Callable[[_Tensors, _Tensors], None]) -> None:
    """Has a reentrant checkpoint show `listener` the inputs and outputs that it recomputes."""
    recompute = node.run_function

    def recompute_and_show(*inputs: Any) -> Any:
        outputs = recompute(*inputs)
        listener(_tensors_among(inputs), _tensors_among(outputs))
        return outputs

    node.run_function = recompute_and_show


def postpone(node: Any, weight_edges: Sequence[int]) -> PostponedCall | None:
    """Has a custom function leave to W what it can of the gradients of `weight_edges`."""
    function: Any = getattr(node, "_forward_cls", None)
    if function in POSTPONERS:
        return POSTPONERS[function](node, weight_edges)
    if not hasattr(function, "_lazy_backward_info"):
        return None
    call = CompiledCall(node, weight_edges)
    return call if call.edges else None


def _tensors_among(values: Any) -> _Tensors:
    if isinstance(values, torch.Tensor):
        return [values]
    return [value for value in values if isinstance(value, torch.Tensor)]
