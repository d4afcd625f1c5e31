"""A step's keyword inputs, and their division into microbatches."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.distributed as dist
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_map_only

Inputs: TypeAlias = dict[str, Any]
#: The input that goes to `loss_fn`, and not to the model.
TARGET = "target"
#: Transformers' name for the divisor of the whole batch's loss.
_ITEMS = "num_items_in_batch"


class Part(NamedTuple):
    """A microbatch: its rows of the batch, and how much of their second dimension it keeps."""

    rows: Sequence[int]
    #: None for all of it.
    length: int | None = None


class Batch:
    """A tensor has a row for each sample in its first dimension, or else one row for all."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        if not isinstance(inputs, Mapping):
            raise TypeError(
                f"a batch is a mapping of the model's keyword inputs, not a {type(inputs).__name__}"
            )
        self.inputs = dict(inputs)
        self._tensors = named_tensors(self.inputs)
        lengths = {name: len(tensor) for name, tensor in self._tensors.items() if tensor.dim() > 0}
        if not lengths or 0 in lengths.values():
            raise ValueError("the batch has no rows: its tensors need a first dimension of samples")
        self.rows = max(lengths.values())
        if any(length not in (1, self.rows) for length in lengths.values()):
            raise ValueError(
                "cannot divide the batch into microbatches, since its tensors differ in their "
                f"first dimension: {lengths}"
            )

    def move_to(self, device: torch.device) -> None:
        self.inputs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), self.inputs)

    def agree_with(self, replicas: dist.ProcessGroup, device: torch.device) -> int:
        """Returns the fewest rows that a replica has. The caller's count of items, if any, becomes
        these rows' share of all replicas'."""
        items = self.inputs.get(_ITEMS)
        own = torch.tensor([self.rows, float(items or 0)], dtype=torch.float64, device=device)
        gathered = [torch.empty_like(own) for _ in range(replicas.size())]
        dist.all_gather(gathered, own, replicas)
        rows, counts = torch.stack(gathered).T
        if items is not None:
            self.inputs[_ITEMS] = counts.sum() * self.rows / rows.sum()
        return int(rows.min())

    def divide(self, count: int) -> list[range]:
        """The rows of each microbatch. Earlier ones take the remainder."""
        size, remainder = divmod(self.rows, count)
        starts = [index * size + min(index, remainder) for index in range(count + 1)]
        return [range(*ends) for ends in itertools.pairwise(starts)]

    def take(self, rows: Sequence[int], length: int | None = None) -> Inputs:
        def part_of(whole: torch.Tensor) -> torch.Tensor:
            if length is not None and whole.dim() > 1:
                whole = whole[:, :length]
            if whole.dim() == 0 or len(whole) != self.rows:
                return whole if length is None else whole.contiguous()
            # A copy: views would share one count of writes, which autograd checks.
            return whole[rows.start : rows.stop].clone() if isinstance(rows, range) else whole[rows]

        inputs: Inputs = tree_map_only(torch.Tensor, part_of, self.inputs)
        if inputs.get(_ITEMS) is not None:
            items = torch.as_tensor(self.inputs[_ITEMS], dtype=torch.float64)
            inputs[_ITEMS] = items * len(rows) / self.rows
        return inputs

    def structure(self) -> str:
        """What may decide the model's path through its forward: names, flags and choices."""
        leaves, tree = tree_flatten(dict(sorted(self.inputs.items())))
        return repr(
            (tree, [leaf if isinstance(leaf, bool | str) else type(leaf) for leaf in leaves])
        )

    def integers(self) -> tuple[int, ...]:
        """The plain ones, which might count positions."""
        others = {name: value for name, value in sorted(self.inputs.items()) if name != _ITEMS}
        return tuple(leaf for leaf in tree_flatten(others)[0] if isinstance(leaf, int))

    def checksum(self, lengths: list[int]) -> int:
        """Of the rows' `lengths`, the values on the host, and the shapes of the others: reading
        those would wait."""
        total = zlib.crc32(repr(lengths).encode())
        for name, tensor in sorted(self._tensors.items()):
            total = zlib.crc32(f"{name}{list(tensor.shape)}".encode(), total)
            if tensor.is_cpu and tensor.layout == torch.strided:
                flat = tensor.detach().reshape(-1).contiguous()
                total = zlib.crc32(flat.view(torch.uint8).numpy(), total)
        return total


def named_tensors(inputs: Inputs) -> dict[str, torch.Tensor]:
    return {
        path[0].key + keystr(path[1:]): leaf
        for path, leaf in tree_flatten_with_path(inputs)[0]
        if isinstance(leaf, torch.Tensor)
    }


def shapes_of(inputs: Inputs) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in named_tensors(inputs).items()}
