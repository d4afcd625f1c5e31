"""A schedule as each rank's cells in PyTorch's CSV. Its transfers follow from its costs."""

import re
from typing import TypeAlias

from schedc.schedule import CheckedSchedule, Costs, MemoryLimit, parse

Order: TypeAlias = list[list[str]]
_ACTION = re.compile(r"\d+[FBIW](\d+)")


def order_of(schedule: CheckedSchedule) -> Order:
    rows = schedule.compile("torch-csv").splitlines()
    return [[cell for cell in row.split(",") if _ACTION.search(cell)] for row in rows]


def proved(order: Order, costs: Costs = None, memory_limit: MemoryLimit = None) -> CheckedSchedule:
    return parse("\n".join(",".join(row) for row in order), costs=costs, memory_limit=memory_limit)


def shortened(order: Order, microbatches: int) -> Order:
    """Without the actions of later microbatches."""
    return [
        [match[0] for match in _ACTION.finditer(",".join(row)) if int(match[1]) < microbatches]
        for row in order
    ]
