"""From a step's arguments to microbatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.distributed.pipelining.microbatch import split_args_kwargs_into_chunks
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclass(frozen=True)
class Microbatches:
    args: Sequence[tuple[Any, ...]]
    kwargs: Sequence[dict[str, Any]]
    targets: Sequence[Any] | None
    loss_kwargs: Sequence[dict[str, Any]] | None = None

    @classmethod
    def from_batch(
        cls,
        count: int,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        target: object,
        specs: tuple[Any, Any],
    ) -> "Microbatches":
        """Splits as PyTorch does. `specs` are the chunk specs of `args` and `kwargs`."""
        arg_mbs, kwarg_mbs = _split(count, args, kwargs, specs) if args or kwargs else (None, None)
        targets = (
            None
            if target is None
            else [part for (part,) in _split(count, (target,), {}, (None, None))[0]]
        )
        return cls.from_lists(count, arg_mbs, kwarg_mbs, targets)

    @classmethod
    def from_lists(
        cls, count: int, arg_mbs: Any, kwarg_mbs: Any, target_mbs: Any, loss_kwarg_mbs: Any = None
    ) -> "Microbatches":
        lists = {
            "arg_mbs": (arg_mbs, tuple),
            "kwarg_mbs": (kwarg_mbs, dict),
            "target_mbs": (target_mbs, object),
            "loss_kwarg_mbs": (loss_kwarg_mbs, dict),
        }
        for name, (given, kind) in lists.items():
            if given is None:
                continue
            if not isinstance(given, list | tuple) or not all(
                isinstance(argument, kind) for argument in given
            ):
                raise TypeError(
                    f"{name} must be a list with one {kind.__name__} for each microbatch"
                )
            if len(given) != count:
                raise ValueError(
                    f"{name} has {len(given)} entries, but there are {count} microbatches"
                )
        return cls(arg_mbs or [()] * count, kwarg_mbs or [{}] * count, target_mbs, loss_kwarg_mbs)

    def in_slices(self, slices: int) -> "Microbatches":
        """Cuts each microbatch into pieces, along the second dimension of all that have one."""

        def pieces_of(microbatches: Sequence[Any]) -> list[Any]:
            return [
                tree_map_only(torch.Tensor, partial(_slice_of, index=index, count=slices), whole)
                for whole in microbatches
                for index in range(slices)
            ]

        targets = None if self.targets is None else pieces_of(self.targets)
        return Microbatches(pieces_of(self.args), pieces_of(self.kwargs), targets)

    def target_tensors(self) -> list[list[torch.Tensor]]:
        """What each microbatch's loss takes."""
        given = [listed for listed in (self.targets, self.loss_kwargs) if listed is not None]
        return [_tensors_in(list(parts)) for parts in zip(*given, strict=True)]

    def input_tensors(self) -> list[list[torch.Tensor]]:
        """Their shapes decide the shapes between the stages."""
        if not any(self.args) and not any(self.kwargs):
            return []
        return [
            _tensors_in([*args, *kwargs.values()])
            for args, kwargs in zip(self.args, self.kwargs, strict=True)
        ]


def _tensors_in(values: list[Any]) -> list[torch.Tensor]:
    if all(isinstance(value, torch.Tensor) for value in values):
        return values
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _rows_of(whole: torch.Tensor, count: int) -> Sequence[torch.Tensor]:
    """Views would share one count of writes, so a stage that changed one part in place would seem
    to have changed those that autograd has saved."""
    parts: Sequence[torch.Tensor] = whole.tensor_split(count)
    return parts if whole.requires_grad else [part.data for part in parts]


def _slice_of(whole: torch.Tensor, index: int, count: int) -> torch.Tensor:
    if whole.dim() < 2:
        return whole
    if whole.size(1) % count != 0:
        # Each piece's loss counts the same, so a shorter one would count too much.
        raise ValueError(f"cannot cut a sequence of {whole.size(1)} into {count} equal slices")
    piece = whole.tensor_split(count, dim=1)[index]
    return piece if whole.requires_grad else piece.data


def _split(
    count: int, args: tuple[Any, ...], kwargs: dict[str, Any], specs: tuple[Any, Any]
) -> tuple[Any, Any]:
    values = [*args, *kwargs.values()]
    if specs == (None, None) and all(
        type(value) is torch.Tensor and value.dim() > 0 and len(value) >= count for value in values
    ):
        # The usual case, for which PyTorch's general function takes longer than a small step.
        rows = list(zip(*(_rows_of(value, count) for value in values), strict=True))
        if not kwargs:
            return rows, None
        return [row[: len(args)] for row in rows], [
            dict(zip(kwargs, row[len(args) :], strict=True)) for row in rows
        ]
    arg_mbs, kwarg_mbs = split_args_kwargs_into_chunks(args, kwargs, count, *specs)
    if len(arg_mbs) != count:
        raise ValueError(f"cannot split a batch of {len(arg_mbs)} rows into {count} microbatches")
    return arg_mbs, kwarg_mbs
