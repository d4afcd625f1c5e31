"""Schedules that have been proved, and what can be learnt from them."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from schedc import _core

StrPath = str | os.PathLike[str]
#: The keys of a costs file, or the path of one.
Costs = Mapping[str, float | Sequence[float]] | StrPath | None
Target = Literal["program", "torch-csv", "torch-comms-csv"]


@dataclass(frozen=True)
class Figures:
    """A simulation's results. The lists have an entry for each rank."""

    makespan: float
    span: float
    bubble: float
    messages: int
    busy: list[float]
    peak_memory: list[float]


class Timeline:
    """A drawing. It shows itself as a picture in a notebook, and as text when printed."""

    def __init__(self, job: _core.Job, as_graph: bool) -> None:
        self._job = job
        self._as_graph = as_graph

    def save(self, path: StrPath) -> None:
        """Writes a .svg, .png, .dot, .html or .json (Chrome trace) file."""
        self._job.draw(self._as_graph, os.fspath(path), saves=True)

    def _repr_svg_(self) -> str:
        return self._job.draw(self._as_graph, "picture.svg", saves=False).decode()

    def __repr__(self) -> str:
        if self._as_graph:
            return self._job.draw(self._as_graph, "graph.dot", saves=False).decode()
        return self._job.draw_as_text()


class CheckedSchedule:
    """A schedule that is complete and free of deadlock, with the costs that it was given."""

    def __init__(self, job: _core.Job) -> None:
        self._job = job
        self.rank_of_stage = job.rank_of_stage
        self.ranks = max(self.rank_of_stage) + 1
        self.stages = len(self.rank_of_stage)
        self.microbatches = job.microbatches
        #: The code and the message of each hazard that the schedule would meet in PyTorch.
        self.warnings = job.warnings

    def stages_of(self, rank: int) -> list[int]:
        return [stage for stage, home in enumerate(self.rank_of_stage) if home == rank]

    def simulate(self) -> Figures:
        return Figures(**self._job.simulate())

    def draw(self, *, graph: bool = False) -> Timeline:
        """The timeline, or with `graph` the dependencies and the critical path."""
        return Timeline(self._job, graph)

    def compile(self, to: Target = "program") -> str:
        return self._job.compile(to, "", saves=False).decode()

    def save(self, path: StrPath, to: Target | None = None) -> None:
        """Writes what `compile` gives: by default PyTorch's CSV into a .csv, else a program."""
        self._job.compile(to or "", os.fspath(path), saves=True)

    def _repr_svg_(self) -> str:
        return self.draw()._repr_svg_()

    def __repr__(self) -> str:
        return (
            f"CheckedSchedule(ranks={self.ranks}, stages={self.stages}, "
            f"microbatches={self.microbatches})"
        )


def costs_input(costs: Costs) -> tuple[str, str | None]:
    if costs is None or isinstance(costs, Mapping):
        # `tolist` covers NumPy's arrays and numbers, and tensors.
        return "costs", json.dumps(dict(costs or {}), default=lambda value: value.tolist())
    return os.fspath(costs), None


def limit_input(memory_limit: float | None) -> float:
    if memory_limit is not None and not memory_limit >= 0:
        raise ValueError(f"memory_limit must be a number that is not negative, not {memory_limit}")
    return math.inf if memory_limit is None else memory_limit


def check(
    source: StrPath,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
    memory_limit: float | None = None,
) -> CheckedSchedule:
    """Proves a library name, a .sched file, a PyTorch CSV or a program, or raises `Error`."""
    shape = _core.Shape(ranks, microbatches, chunks, dict(params or {}))
    return CheckedSchedule(
        _core.Job((os.fspath(source), None), shape, costs_input(costs), limit_input(memory_limit))
    )


def parse(
    text: str,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
    memory_limit: float | None = None,
) -> CheckedSchedule:
    """`check`, for the text of a schedule."""
    shape = _core.Shape(ranks, microbatches, chunks, dict(params or {}))
    return CheckedSchedule(
        _core.Job(("<text>", text), shape, costs_input(costs), limit_input(memory_limit))
    )


def simulate(
    source: StrPath,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
) -> Figures:
    return check(source, ranks, microbatches, chunks, params=params, costs=costs).simulate()


def draw(
    source: StrPath,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
) -> Timeline:
    return check(source, ranks, microbatches, chunks, params=params, costs=costs).draw()
