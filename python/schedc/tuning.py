"""The search for a better schedule."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from schedc import _core
from schedc.schedule import (
    CheckedSchedule,
    Costs,
    Figures,
    MemoryLimit,
    StrPath,
    costs_input,
    has_unit,
    limit_input,
)


@dataclass(frozen=True)
class Tuned:
    schedule: CheckedSchedule
    figures: Figures
    #: No schedule with the placements, the verbs and the limit that were allowed does better.
    lower_bound: float
    is_optimal: bool


def tune(
    ranks: int,
    microbatches: int,
    chunks: int | None = None,
    *,
    place: Literal["linear", "loop", "v"] | None = None,
    costs: Costs = None,
    memory_limit: MemoryLimit = None,
    objective: Literal["makespan", "span"] = "makespan",
    whole_backward: bool = False,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int = 1,
    offload: bool = False,
    recompute: bool = False,
    host_memory_limit: MemoryLimit = None,
    keep_order: bool = False,
    source: StrPath | None = None,
    params: Mapping[str, int] | None = None,
) -> Tuned:
    """Searches as `schedc tune` does: for one second, unless `seconds` or `iterations` is given.

    With `whole_backward` the result has no I or W, for stages that cannot split their backward.
    `offload` and `recompute` allow those recipes, as far as `memory_limit` calls for them.
    Microbatches that differ are taken in any order, unless `keep_order` is set, as PyTorch needs.
    A `source`, with its `params`, gives the stages, edges, copies and slices in place of `place`.
    """
    if objective not in ("makespan", "span"):
        raise ValueError(f"the objective is 'makespan' or 'span', not {objective!r}")
    if seconds is None:
        seconds = 1.0 if iterations is None else math.inf
    job, lower_bound, is_optimal = _core.tune(
        _core.Shape(ranks, microbatches, chunks, dict(params or {})),
        None if source is None else (os.fspath(source), None),
        place or "",
        costs_input(costs),
        limit_input(memory_limit),
        has_unit(memory_limit),
        objective == "span",
        seconds,
        iterations,
        seed,
        threads,
        whole_backward,
        offload,
        recompute,
        limit_input(host_memory_limit, "host_memory_limit"),
        keep_order,
    )
    schedule = CheckedSchedule(job)
    return Tuned(schedule, schedule.simulate(), lower_bound, is_optimal)
