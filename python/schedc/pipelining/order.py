"""A schedule as PyTorch holds it: for each rank, a list of `_Action`s."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from torch.distributed.pipelining.schedules import _Action

from schedc.schedule import CheckedSchedule, origin_of, prove

#: None stands for a rank's idle time, which only a picture needs.
Order: TypeAlias = Mapping[int, Sequence[Any]]

#: Recomputing and offloading.
_LETTERS_THAT_PYTORCH_LACKS = frozenset("RODL")


def order_in(rows: str) -> dict[int, list[Any]]:
    """From the text of a CSV."""
    return {
        rank: [
            _Action.from_str(cell)
            for cell in row.split(",")
            if cell.strip("0123456789") not in _LETTERS_THAT_PYTORCH_LACKS
        ]
        for rank, row in enumerate(rows.splitlines())
    }


def rows_of(order: Order) -> str:
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"pipeline_order needs a list for each rank from 0, not for {list(order)}")
    return "".join(
        ",".join(str(action) for action in order[rank] if action is not None) + "\n"
        for rank in sorted(order)
    )


def prove_order(order: Order) -> CheckedSchedule:
    origin = origin_of(("pipeline_order", rows_of(order)), None, None, None)
    return prove(origin, None, None, None)


def copy_of(order: Order) -> dict[int, list[Any]]:
    return {rank: list(row) for rank, row in order.items()}


def read_only(order: Order) -> Order:
    return MappingProxyType({rank: tuple(row) for rank, row in order.items()})
