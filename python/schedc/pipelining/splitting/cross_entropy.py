"""A cross-entropy whose backward allocates nothing as large as the logits.

PyTorch's keeps the log-probabilities, and then makes two more tensors of their size: one of zeros
with a single number in each row, and the result. With a large vocabulary those are the last
stage's peak. Here the log-probabilities become the result, in place.
"""

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from schedc.pipelining.backward import model_packs_saved_tensors


class InPlaceCrossEntropyMode(TorchFunctionMode):
    """It takes over the plain form of `cross_entropy`, and leaves all others to PyTorch."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_other = function is not functional.cross_entropy
        if is_other or _is_intercepted() or not _is_plain(*args, **kwargs):
            return function(*args, **kwargs)
        logits, target = args
        losses = _NegativeLogLikelihood.apply(
            logits, logits.log_softmax(1), target, kwargs["ignore_index"]
        )
        return losses.sum() if kwargs["reduction"] == "sum" else losses


def _is_intercepted() -> bool:
    """By the compiler, a transform, or a hook for saved tensors. A checkpoint would recompute
    PyTorch's form, which saves other tensors. Another hook may unpack into a reused buffer."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or model_packs_saved_tensors()
    )


def _is_plain(
    logits: torch.Tensor, target: torch.Tensor, *, reduction: str, ignore_index: int, **others: Any
) -> bool:
    """A mean comes here with no reduction, since it is divided by the whole batch's count. In 16
    bits, the three roundings of the backward would be worse than PyTorch's one."""
    return (
        type(logits) is type(target) is torch.Tensor
        and logits.requires_grad
        and logits.dtype in (torch.float32, torch.float64)
        and logits.dim() == 2
        and target.dtype == torch.long
        and reduction in ("none", "sum")
        and others.pop("label_smoothing") == 0
        and all(option is None for option in others.values())
    )


class _NegativeLogLikelihood(torch.autograd.Function):
    """Takes the logits beside their log-softmax, so that its gradient can go to either."""

    @staticmethod
    def forward(
        ctx: Any,
        _logits: torch.Tensor,
        log_probabilities: torch.Tensor,
        target: torch.Tensor,
        ignored: int,
    ) -> torch.Tensor:
        ctx.save_for_backward(log_probabilities, target)
        ctx.ignored, ctx.is_graph_kept = ignored, False
        return functional.nll_loss(
            log_probabilities, target, ignore_index=ignored, reduction="none"
        )

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        log_probabilities, target = ctx.saved_tensors
        counts = target != ctx.ignored
        classes, scales = (target * counts)[:, None], gradient.where(counts, 0)[:, None]

        # Once a backward has kept the graph or built on it, as for a gradient penalty, others may
        # read the log-probabilities. The gradient then goes through PyTorch's log-softmax.
        ctx.is_graph_kept |= (
            torch.is_grad_enabled() or torch._C._autograd._get_current_graph_task_keep_graph()
        )
        if ctx.is_graph_kept:
            zeros = torch.zeros_like(log_probabilities)
            return None, zeros.scatter_(1, classes, -scales), None, None

        # The log-softmax's node still runs, with no gradient. It reads nothing, but would refuse a
        # write that it can see, so this goes through `data`.
        probabilities = log_probabilities.data.exp_()
        return probabilities.mul_(scales).scatter_add_(1, classes, -scales), None, None, None
