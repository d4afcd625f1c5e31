"""PyTorch's schedule classes, each of which is a name from the library."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch

from schedc.pipelining.schedule import Schedule
from schedc.pipelining.stage import PipelineStage
from schedc.schedule import StrPath


class PipelineScheduleSingle(Schedule):
    """The schedules with one stage on each rank. Further options are those of `Schedule`."""

    source: ClassVar[str | None] = None

    def __init__(
        self, stage: PipelineStage, n_microbatches: int, *options: Any, **named_options: Any
    ) -> None:
        super().__init__(self.source, [stage], n_microbatches, *options, **named_options)


class PipelineScheduleMulti(Schedule):
    """The schedules with several stages on each rank. Further options are those of `Schedule`."""

    source: ClassVar[str | None] = None

    def __init__(
        self,
        stages: Sequence[PipelineStage],
        n_microbatches: int,
        *options: Any,
        backward_requires_autograd: bool = True,
        defer_pp_recv: bool = False,
        **named_options: Any,
    ) -> None:
        if not backward_requires_autograd:
            raise NotImplementedError("backward_requires_autograd=False is not supported")
        if defer_pp_recv:
            raise NotImplementedError(
                "defer_pp_recv is not supported: moving receives can deadlock or swap tensors, "
                "and schedc reuses receive buffers already"
            )
        super().__init__(self.source, stages, n_microbatches, *options, **named_options)

    def _load_csv(
        self, filename: StrPath, format: Literal["compute_only", "compute_comms"] = "compute_only"
    ) -> None:
        """Replaces the schedule. The file's cells tell which of the two formats it is in."""
        if format not in ("compute_only", "compute_comms"):
            raise ValueError(f"unknown format {format!r}")
        self._load(filename)


class _PipelineScheduleRuntime(PipelineScheduleMulti):
    """Empty until `_load_csv`."""


class ScheduleGPipe(PipelineScheduleSingle):
    source = "gpipe"


class Schedule1F1B(PipelineScheduleSingle):
    source = "1f1b"


class ScheduleInterleaved1F1B(_PipelineScheduleRuntime):
    source = "interleaved-1f1b"


class ScheduleInterleavedZeroBubble(_PipelineScheduleRuntime):
    source = "interleaved-zb"


class ScheduleZBVZeroBubble(_PipelineScheduleRuntime):
    source = "zbv"


class ScheduleDualPipeV(_PipelineScheduleRuntime):
    source = "dualpipe-v"


class ScheduleLoopedBFS(_PipelineScheduleRuntime):
    source = "looped-bfs"

    # PyTorch gives this one no chunk specs, so its later arguments come sooner.
    def __init__(
        self,
        stages: Sequence[PipelineStage],
        n_microbatches: int,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        output_merge_spec: Any = None,
        scale_grads: bool = True,
        **named_options: Any,
    ) -> None:
        super().__init__(
            stages,
            n_microbatches,
            loss_fn,
            output_merge_spec=output_merge_spec,
            scale_grads=scale_grads,
            **named_options,
        )


_CLASSES: dict[str, type[PipelineScheduleSingle | PipelineScheduleMulti]] = {
    kind.__name__.removeprefix("Schedule"): kind
    for kind in (
        Schedule1F1B,
        ScheduleGPipe,
        ScheduleInterleaved1F1B,
        ScheduleLoopedBFS,
        ScheduleInterleavedZeroBubble,
        ScheduleZBVZeroBubble,
        ScheduleDualPipeV,
        PipelineScheduleSingle,
        PipelineScheduleMulti,
    )
}


def get_schedule_class(schedule_name: str) -> type[PipelineScheduleSingle | PipelineScheduleMulti]:
    """Finds a class by PyTorch's name for it, in any case."""
    for name, kind in _CLASSES.items():
        if name.lower() == schedule_name.lower():
            return kind
    raise ValueError(f"unknown schedule {schedule_name!r}; the names are {', '.join(_CLASSES)}")
