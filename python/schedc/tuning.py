"""The search for a better schedule."""

import math
from dataclasses import dataclass
from typing import Literal

from schedc import _core
from schedc.schedule import CheckedSchedule, Costs, Figures, costs_input, limit_input


@dataclass(frozen=True)
class Tuned:
    schedule: CheckedSchedule
    figures: Figures
    #: No schedule within the memory limit does better on the objective.
    lower_bound: float
    is_optimal: bool


def tune(
    ranks: int,
    microbatches: int,
    chunks: int | None = None,
    *,
    place: Literal["linear", "loop", "v"] | None = None,
    costs: Costs = None,
    memory_limit: float | str | None = None,
    objective: Literal["makespan", "span"] = "makespan",
    whole_backward: bool = False,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int = 1,
) -> Tuned:
    """Searches as `schedc tune` does: for one second, unless `seconds` or `iterations` is given.

    With `whole_backward` the result has only F and B, for stages that cannot split their backward,
    and `lower_bound` and `is_optimal` speak of such schedules alone.
    """
    if objective not in ("makespan", "span"):
        raise ValueError(f"the objective is 'makespan' or 'span', not {objective!r}")
    if seconds is None:
        seconds = 1.0 if iterations is None else math.inf
    job, lower_bound, is_optimal = _core.tune(
        _core.Shape(ranks, microbatches, chunks, {}),
        place or "",
        costs_input(costs),
        limit_input(memory_limit),
        objective == "span",
        seconds,
        iterations,
        seed,
        threads,
        whole_backward,
    )
    schedule = CheckedSchedule(job)
    return Tuned(schedule, schedule.simulate(), lower_bound, is_optimal)
