"""From the last stage's output for each microbatch to what `step` returns."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.pipelining.microbatch import merge_chunks
from torch.utils._pytree import tree_flatten, tree_unflatten


def detached(output: Any) -> Any:
    if isinstance(output, torch.Tensor):
        return output.detach()
    return _map_leaves(
        lambda parts: parts[0].detach() if isinstance(parts[0], torch.Tensor) else parts[0],
        [output],
    )


def merge(outputs: list[Any], spec: Any) -> Any:
    """Without a spec, joins tensors along their first dimension, and stacks those with none.

    What cannot be joined, such as sequences of different lengths, becomes a list with an entry for
    each microbatch.
    """
    return _map_leaves(_join, outputs) if spec is None else merge_chunks(outputs, spec)


def join_slices(pieces: list[Any], slices: int) -> list[Any]:
    """An output for each sequence: tensors are joined along their second dimension, and what has
    none is stacked."""

    def join(parts: list[Any]) -> Any:
        if all(isinstance(part, torch.Tensor) and part.dim() >= 2 for part in parts):
            return torch.cat(parts, dim=1)
        return _join(parts)

    return [
        _map_leaves(join, pieces[place : place + slices]) for place in range(0, len(pieces), slices)
    ]


def _join(parts: list[Any]) -> Any:
    first = parts[0]
    if all(isinstance(part, torch.Tensor) for part in parts):
        if any(part.dim() != first.dim() or part.shape[1:] != first.shape[1:] for part in parts):
            return parts
        return torch.cat(parts) if first.dim() > 0 else torch.stack(parts)
    return first if all(_is_equal(part, first) for part in parts) else parts


def _is_equal(one: Any, other: Any) -> bool:
    """Arrays, and objects that compare their arrays, give no plain answer."""
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except (RuntimeError, ValueError):
        return False


def _map_leaves(function: Callable[[list[Any]], Any], trees: list[Any]) -> Any:
    """PyTorch's `tree_map`, but it enters any dataclass, and lists trees that differ."""
    leaves, structures = zip(*map(tree_flatten, trees), strict=True)
    if any(other != structures[0] for other in structures):
        return trees
    mapped = [_map_leaf(function, list(parts)) for parts in zip(*leaves, strict=True)]
    return tree_unflatten(mapped, structures[0])


def _map_leaf(function: Callable[[list[Any]], Any], parts: list[Any]) -> Any:
    kind = type(parts[0])
    if not dataclasses.is_dataclass(kind) or any(type(part) is not kind for part in parts):
        return function(parts)
    result = copy.copy(parts[0])
    for field in dataclasses.fields(kind):
        if all(hasattr(part, field.name) for part in parts):
            value = _map_leaves(function, [getattr(part, field.name) for part in parts])
            object.__setattr__(result, field.name, value)  # It may be frozen.
    return result
