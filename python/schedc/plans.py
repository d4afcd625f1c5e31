"""What `estimate` and `plan` return. The attributes are the fields of the commands' `--json`."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from schedc import _core
from schedc.schedule import CheckedSchedule, StrPath


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    """One way to run a training, and its figures."""

    gpus: int
    global_batch: int
    seq_len: int
    precision: str
    sequence_parallel: bool
    flash_attention: bool
    dispatcher: str
    cuda_graphs: str
    prediction_layers: int
    lora_rank: int
    frozen_layers: int
    image_tokens: int
    tp: int
    cp: int
    pp: int
    dp: int
    ep: int
    etp: int
    ep_overlap: bool
    chunks: int
    micro_batch: int
    microbatches: int
    recompute: str
    offload: str
    optimizer_sharding: str
    #: The schedule's name, or "tuned".
    schedule: str
    #: Each stage's number of layers.
    split: list[float]
    prediction_stage: int | None = None

    step_seconds: float
    #: The least and the most that a real run is likely to take.
    step_seconds_range: list[float]
    makespan: float
    tokens_per_second_per_gpu: float
    mfu: float
    idle: float
    #: For each rank of the pipeline.
    peak_memory_gib: list[float]
    peak_host_memory_gib: list[float]
    fits: bool
    #: Why it does not fit.
    reason: str | None = None
    #: All fields, as `--json` has them.
    fields: dict[str, Any]

    def __repr__(self) -> str:
        names = ("tp", "cp", "pp", "dp", "ep", "micro_batch", "recompute", "schedule", "chunks")
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return (
            f"{type(self).__name__}({settings}, step_seconds={self.step_seconds:.4g}, "
            f"mfu={self.mfu:.3f}, fits={self.fits})"
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class ScheduledRun(Run):
    """A run that comes with its schedule, so that `schedc.pipelining.split` can follow it."""

    #: With the estimated costs, in seconds and bytes.
    checked_schedule: CheckedSchedule = field(compare=False)
    #: The code and the message of each.
    warnings: list[tuple[str, str]]


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate(ScheduledRun):
    #: As Transformers counts them, which leaves out the prediction layers.
    parameters: float
    prediction_parameters: float
    #: How the config was read: each layer in words.
    model_layers: list[str]
    #: For each rank, the items of its step and of its peak.
    seconds_by_rank: list[dict[str, float]]
    memory_gib_by_rank: list[dict[str, float]]

    @classmethod
    def of(cls, answer: _core.Answer) -> "Estimate":
        return cls(**_members_of_answer(cls, answer))


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(ScheduledRun):
    """The winner, and the runs that it was compared with."""

    trainer: str
    #: What a rank may use, and the usable memory that this leaves free.
    memory_limit_gib: float
    memory_margin_gib: float
    #: The best run of each of the best layouts, the winner first.
    plans: list[Run]
    near_misses: list[Run]
    #: The winner's layout with an even split under 1F1B, and the winner's gain over that.
    baseline: Run
    gain: float
    #: A slightly faster run, if a simpler one has won.
    passed_over: Run | None = None
    #: What is written for these trainers, if they can run any plan.
    torchtitan: Run | None = None
    megatron: Run | None = None
    _answer: _core.Answer = field(compare=False)

    @classmethod
    def of(cls, answer: _core.Answer) -> "Plan":
        members = _members_of_answer(cls, answer)
        for name in ("plans", "near_misses"):
            members[name] = [Run(**_members_of(Run, fields)) for fields in members[name]]
        for name in members.keys() & {"baseline", "passed_over", "torchtitan", "megatron"}:
            members[name] = Run(**_members_of(Run, members[name]))
        return cls(**members, _answer=answer)

    def write(self, folder: StrPath) -> list[Path]:
        """Writes the files of `plan -o`, and returns their paths."""
        return [Path(path) for path in self._answer.write(os.fspath(folder))]


def _members_of(kind: type[Run], fields: dict[str, Any]) -> dict[str, Any]:
    names = {member.name for member in dataclasses.fields(kind)}
    return {name: fields[name] for name in names & fields.keys()} | {"fields": fields}


def _members_of_answer(kind: type[ScheduledRun], answer: _core.Answer) -> dict[str, Any]:
    return _members_of(kind, json.loads(answer.fields)) | {
        "checked_schedule": CheckedSchedule(answer.job),
        "warnings": answer.warnings,
    }
