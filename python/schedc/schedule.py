"""Schedules that have been proved, and what can be learnt from them."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from schedc import _core

StrPath = str | os.PathLike[str]
#: The keys of a costs file, or the path of one.
Costs = Mapping[str, float | Sequence[float] | Sequence[Sequence[float]]] | StrPath | None
#: A number in the costs' own unit, or bytes with a unit, as in "75GiB".
MemoryLimit = float | str | None
#: A name for messages, and the text itself unless it is to be read under that name.
Input = tuple[str, str | None]
#: A start and an end in the numbers of the time axis. None leaves that end open.
Window = tuple[float | None, float | None]
Target = Literal["program", "torch-csv", "torch-comms-csv", "rows"]


@dataclass(frozen=True)
class Figures:
    """A simulation's results. The lists have an entry for each rank."""

    makespan: float
    span: float
    bubble: float
    messages: int
    busy: list[float]
    peak_memory: list[float]
    peak_host_memory: list[float] = field(default_factory=list)


class Timeline:
    """A drawing. It shows itself as a picture in a notebook, and as text when printed."""

    def __init__(self, job: _core.Job, options: _core.ViewOptions, as_graph: bool) -> None:
        self._job = job
        self._options = options
        self._as_graph = as_graph

    def save(self, path: StrPath) -> None:
        """Writes a .svg, .png, .pdf, .dot, .html or .json (Chrome trace) file."""
        self._job.draw(self._options, self._as_graph, os.fspath(path), saves=True)

    def _repr_svg_(self) -> str:
        return self._job.draw(self._options, self._as_graph, "picture.svg", saves=False).decode()

    def __repr__(self) -> str:
        if self._as_graph:
            return self._job.draw(self._options, self._as_graph, "graph.dot", saves=False).decode()
        return self._job.draw_as_text(self._options)


class Origin(NamedTuple):
    """What a schedule was proved from, so that the runtime can prove it again."""

    source: Input
    params: dict[str, int]
    #: None if no costs were given.
    costs: Input | None
    memory_limit: float
    #: Then the costs are in bytes.
    limit_has_unit: bool = False


class CheckedSchedule:
    """A schedule that is complete and free of deadlock, with the costs that it was given."""

    def __init__(self, job: _core.Job, origin: Origin | None = None) -> None:
        self._job = job
        self._origin = origin
        #: Of a stage with copies, the rank that takes microbatch 0.
        self.rank_of_stage = job.rank_of_stage
        self._stages_by_rank = job.stages_by_rank
        self.ranks = len(self._stages_by_rank)
        self.stages = len(self.rank_of_stage)
        self.microbatches = job.microbatches
        #: It has edges, copies, slices, recomputation or offloading, which PyTorch's CSV has not.
        self.needs_version_2 = job.needs_version_2
        #: The code and the message of each hazard that the schedule would meet in PyTorch.
        self.warnings = job.warnings

    def stages_of(self, rank: int) -> list[int]:
        """In rising order, with those of which the rank holds a copy."""
        return list(self._stages_by_rank[rank]) if 0 <= rank < self.ranks else []

    def origin(self) -> Origin:
        """A schedule that has no source, such as a tuned one, comes from its program."""
        return self._origin or Origin(
            ("<program>", self.compile()), {}, ("costs", self._job.costs), math.inf
        )

    def simulate(self) -> Figures:
        return Figures(**self._job.simulate())

    def draw(
        self,
        *,
        graph: bool = False,
        window: Window = (None, None),
        full: bool = False,
        title: str = "",
        time_unit: str | None = None,
        memory_unit: str | None = None,
    ) -> Timeline:
        """The timeline, or with `graph` the dependencies and the critical path.

        The other options are the flags of `schedc draw`.
        """
        ends = "..".join("" if end is None else repr(float(end)) for end in window)
        options = _core.ViewOptions(ends, full, title, time_unit, memory_unit)
        return Timeline(self._job, options, graph)

    def compile(self, to: Target = "program", *, torch_version: str | None = None) -> str:
        """For "torch-comms-csv", give the version of the PyTorch that will load it."""
        return self._job.compile(to, torch_version, "", saves=False).decode()

    def save(
        self, path: StrPath, to: Target | None = None, *, torch_version: str | None = None
    ) -> None:
        """Writes what `compile` gives: by default PyTorch's CSV into a .csv, else a program."""
        self._job.compile(to or "", torch_version, os.fspath(path), saves=True)

    def _repr_svg_(self) -> str:
        return self.draw()._repr_svg_()

    def __repr__(self) -> str:
        return (
            f"CheckedSchedule(ranks={self.ranks}, stages={self.stages}, "
            f"microbatches={self.microbatches})"
        )


def costs_input(costs: Costs) -> Input:
    if costs is None or isinstance(costs, Mapping):
        # `tolist` covers NumPy's arrays and numbers, and tensors.
        return "costs", json.dumps(dict(costs or {}), default=lambda value: value.tolist())
    return os.fspath(costs), None


def limit_input(memory_limit: MemoryLimit, name: str = "memory_limit") -> float:
    if isinstance(memory_limit, str):
        return _core.read_size(memory_limit, name)
    if memory_limit is not None and not memory_limit >= 0:
        raise ValueError(f"{name} must be a number that is not negative, not {memory_limit}")
    return math.inf if memory_limit is None else memory_limit


def has_unit(memory_limit: MemoryLimit) -> bool:
    return isinstance(memory_limit, str) and memory_limit[-1:].isalpha()


def origin_of(
    source: Input, params: Mapping[str, int] | None, costs: Costs, memory_limit: MemoryLimit
) -> Origin:
    given = costs_input(costs) if costs else None
    return Origin(
        source, dict(params or {}), given, limit_input(memory_limit), has_unit(memory_limit)
    )


def prove(
    origin: Origin, ranks: int | None, microbatches: int | None, chunks: int | None
) -> CheckedSchedule:
    shape = _core.Shape(ranks, microbatches, chunks, origin.params)
    costs = origin.costs or costs_input(None)
    job = _core.Job(origin.source, shape, costs, origin.memory_limit, origin.limit_has_unit)
    return CheckedSchedule(job, origin)


def check(
    source: StrPath,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
    memory_limit: MemoryLimit = None,
) -> CheckedSchedule:
    """Proves a library name, a .sched file, a PyTorch CSV or a program, or raises `Error`."""
    origin = origin_of((os.fspath(source), None), params, costs, memory_limit)
    return prove(origin, ranks, microbatches, chunks)


def parse(
    text: str,
    ranks: int | None = None,
    microbatches: int | None = None,
    chunks: int | None = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
    memory_limit: MemoryLimit = None,
) -> CheckedSchedule:
    """`check`, for the text of a schedule."""
    origin = origin_of(("<text>", text), params, costs, memory_limit)
    return prove(origin, ranks, microbatches, chunks)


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
    **options: Any,
) -> Timeline:
    """`options` are those of `CheckedSchedule.draw`."""
    return check(source, ranks, microbatches, chunks, params=params, costs=costs).draw(**options)
