from typing import Any

from schedc.schedule import Input

version: str

class Shape:
    def __init__(
        self,
        ranks: int | None,
        microbatches: int | None,
        chunks: int | None,
        params: dict[str, int],
        /,
    ) -> None: ...

class ViewOptions:
    def __init__(
        self, window: str, full: bool, title: str, time_unit: str | None, memory_unit: str | None, /
    ) -> None: ...

class Job:
    microbatches: int
    rank_of_stage: list[int]
    stages_by_rank: list[list[int]]
    needs_version_2: bool
    warnings: list[tuple[str, str]]
    def __init__(
        self, source: Input, shape: Shape, costs: Input, memory_limit: float, has_unit: bool = ...
    ) -> None: ...
    @property
    def costs(self) -> str:
        """The text of a costs file, with every stage's costs written out."""

    def simulate(self) -> dict[str, Any]: ...
    def draw(self, options: ViewOptions, as_graph: bool, path: str, saves: bool) -> bytes: ...
    def draw_as_text(self, options: ViewOptions, /) -> str: ...
    def compile(self, target: str, torch_version: str | None, path: str, saves: bool) -> bytes: ...

class Answer:
    #: What `--json` prints.
    fields: str
    job: Job
    warnings: list[tuple[str, str]]
    def write(self, folder: str, /) -> list[str]:
        """Only for a plan."""

def estimate(flags: dict[str, bool | str], config: str | None, /) -> Answer: ...
def plan(flags: dict[str, bool | str], config: str | None, /) -> Answer: ...
def estimate_flags() -> list[str]: ...
def plan_flags() -> list[str]: ...
def library() -> dict[str, str]:
    """The built-in schedules' names, each with its trade-off."""

def read_size(text: str, name: str = ...) -> float:
    """Reads a memory limit such as "75GiB" as `--memory-limit` does, or raises `Error`."""

def tune(
    shape: Shape,
    source: Input | None,
    place: str,
    costs: Input,
    memory_limit: float,
    has_unit: bool,
    for_span: bool,
    seconds: float,
    iterations: int | None,
    seed: int,
    threads: int,
    whole_backward: bool,
    offload: bool,
    recompute: bool,
    host_memory_limit: float,
    keep_order: bool,
    /,
) -> tuple[Job, float, bool]: ...
