"""Recognises a loss's means, so that a microbatch can divide by the whole batch's count.

A mean over tokens is no mean of the microbatches' means, since padding gives them unequal counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Count: TypeAlias = torch.Tensor | float


@dataclass(frozen=True)
class Mean:
    """A sum over a count, or a division that may be such."""

    #: NaN if it is several numbers.
    count: Count
    #: How many numbers the result has.
    size: int
    #: Gives the result with another count.
    over: Callable[[Count], torch.Tensor]


class MeanMode(TorchFunctionMode):
    """Shows each mean and its number to `listener`, which may return another count for it."""

    def __init__(self, listener: Callable[[int, Mean], Count | None]) -> None:
        super().__init__()
        self._listener = listener
        self.taken = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        read = _READERS.get(function)
        if read and args and (mean := read(function, args, kwargs)):
            self.taken += 1
            if (count := self._listener(self.taken - 1, mean)) is not None:
                return mean.over(count)
        return function(*args, **kwargs)


class CountingMode(MeanMode):
    """For runs that only count. In `mask.sum().clamp(min=1)` it leaves out the clamp, or each
    microbatch with no targets would add one to the whole batch's count."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _CLAMPS and args and args[0].numel() == 1:
            most = args[2] if len(args) > 2 else (kwargs or {}).get("max")
            if most is None:
                return args[0]
        return super().__torch_function__(function, types, args, kwargs)


def _sum_over(terms: torch.Tensor, count: Count) -> torch.Tensor:
    total = terms.sum(dtype=torch.promote_types(terms.dtype, torch.float32))
    return (total / count).to(terms.dtype)


def _loss_over(count: Count, function: Any, args: Any, kwargs: dict[str, Any]) -> Mean:
    return Mean(
        count, 1, lambda other: _sum_over(function(*args, **{**kwargs, "reduction": "none"}), other)
    )


def _is_mean(kwargs: dict[str, Any]) -> bool:
    is_off = False in (kwargs.get("size_average"), kwargs.get("reduce"))
    return kwargs.get("reduction", "mean") == "mean" and not is_off


def _class_loss(function: Any, args: Any, kwargs: dict[str, Any]) -> Mean | None:
    target = args[-1]
    if not _is_mean(kwargs) or target.is_floating_point():
        return None
    ignored = kwargs.get("ignore_index")
    counts = target != (-100 if ignored is None else ignored)
    if kwargs.get("weight") is not None:
        counts = kwargs["weight"][target * counts] * counts
    return _loss_over(counts.sum(), function, args, kwargs)


def _element_loss(function: Any, args: Any, kwargs: dict[str, Any]) -> Mean | None:
    is_weighed = kwargs.get("weight") is not None and function in (
        functional.mse_loss,
        functional.l1_loss,
    )
    if not _is_mean(kwargs) or is_weighed:
        return None
    return _loss_over(
        torch.broadcast_shapes(args[0].shape, args[1].shape).numel(), function, args, kwargs
    )


def _divergence(function: Any, args: Any, kwargs: dict[str, Any]) -> Mean | None:
    if kwargs.get("reduction") == "batchmean" and args[0].dim() > 0:
        return _loss_over(len(args[0]), function, args, kwargs)
    return _element_loss(function, args, kwargs)


def _plain_mean(_function: Any, args: Any, kwargs: dict[str, Any]) -> Mean | None:
    terms, options = args[0], len(args) - 1 + len(kwargs)
    is_along_all = terms.dim() == 1 and options == 1 and "dtype" not in kwargs
    if options and not is_along_all:
        return None
    return Mean(terms.numel(), 1, lambda other: _sum_over(terms, other))


def _division(function: Any, args: Any, kwargs: dict[str, Any]) -> Mean | None:
    if len(args) != 2 or kwargs:
        return None
    terms, count = args[::-1] if function is torch.Tensor.__rtruediv__ else args
    dtype = torch.result_type(terms, count)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    divide = torch.Tensor.div_ if function is torch.Tensor.div_ else torch.div
    size = terms.numel() if isinstance(terms, torch.Tensor) else 1
    # A count for each row is one number in a microbatch of one row. So that the later means keep
    # their numbers, it is a mean whatever its shape.
    is_several = isinstance(count, torch.Tensor) and count.numel() != 1
    return Mean(
        math.nan if is_several else count, size, lambda other: divide(terms, other).to(dtype)
    )


def _named(owner: Any, *names: str) -> list[Any]:
    return [getattr(owner, name) for name in names if hasattr(owner, name)]


_CLAMPS = [
    *_named(torch, "clamp", "clamp_min", "clip"),
    *_named(torch.Tensor, "clamp", "clamp_", "clamp_min", "clamp_min_", "clip", "clip_"),
]
_READERS: dict[Any, Callable[[Any, Any, dict[str, Any]], Mean | None]] = {
    **dict.fromkeys(
        _named(functional, "cross_entropy", "linear_cross_entropy", "nll_loss"), _class_loss
    ),
    **dict.fromkeys(
        _named(functional, "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
        + _named(functional, "binary_cross_entropy", "binary_cross_entropy_with_logits"),
        _element_loss,
    ),
    functional.kl_div: _divergence,
    **dict.fromkeys([torch.mean, torch.Tensor.mean], _plain_mean),
    **dict.fromkeys(
        _named(torch, "div", "divide", "true_divide")
        + _named(
            torch.Tensor, "div", "div_", "divide", "true_divide", "__truediv__", "__rtruediv__"
        ),
        _division,
    ),
}
