"""A schedule as each rank's cells in PyTorch's CSV. Its transfers follow from its costs."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from schedc.schedule import CheckedSchedule, Costs, MemoryLimit, Target, parse

Order: TypeAlias = list[list[str]]
_ACTION = re.compile(r"\d+([FBIWRODL])(\d+)")


def order_of(schedule: CheckedSchedule, target: Target = "rows") -> Order:
    """Rows hold any verb, but drop edges and slices. PyTorch's CSV refuses those."""
    rows = schedule.compile(target).splitlines()
    return [[cell for cell in row.split(",") if _ACTION.search(cell)] for row in rows]


def proved(order: Order, costs: Costs = None, memory_limit: MemoryLimit = None) -> CheckedSchedule:
    return parse("\n".join(",".join(row) for row in order), costs=costs, memory_limit=memory_limit)


def shortened(order: Order, microbatches: int) -> Order:
    """Without the actions of later microbatches."""
    return [
        [match[0] for match in _ACTION.finditer(",".join(row)) if int(match[2]) < microbatches]
        for row in order
    ]


def verbs_in(order: Order) -> Counter[str]:
    """How often each letter occurs."""
    return Counter(match[1] for row in order for match in _ACTION.finditer(",".join(row)))


def one_at_a_time(
    rank_of_stage: Sequence[int], microbatches: int, backward: str, forward: str = "F"
) -> Order:
    """The order that needs the least memory. Each stage runs the letters of `forward` on a
    microbatch's way up, and those of `backward` on its way down."""
    order: Order = [[] for _ in range(max(rank_of_stage) + 1)]
    stages = list(enumerate(rank_of_stage))
    for microbatch in range(microbatches):
        for letters, way in [(forward, stages), (backward, stages[::-1])]:
            for stage, rank in way:
                order[rank] += [f"{stage}{letter}{microbatch}" for letter in letters]
    return order
