"""PyTorch's schedule classes, each of which is a name from the library."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn

import torch

from schedc.pipelining.order import Order, order_in, prove_order, read_only
from schedc.pipelining.overrides import refusal_of
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.stage import PipelineStage
from schedc.schedule import StrPath, Target

Format = Literal["compute_only", "compute_comms"]
Lookahead = Literal["full", "auto"] | tuple[int, ...]

#: PyTorch's name for the base of all schedules.
_PipelineSchedule = Schedule


class PipelineScheduleSingle(Schedule):
    """The schedules with one stage on each rank. Further options are those of `Schedule`."""

    source: ClassVar[str | None] = None

    def __init__(
        self, stage: PipelineStage, n_microbatches: int, *options: Any, **named_options: Any
    ) -> None:
        super().__init__(self.source, [stage], n_microbatches, *options, **named_options)
        self._stage = stage


class PipelineScheduleMulti(Schedule):
    """The schedules with several stages on each rank. Further options are those of `Schedule`.

    `max_active_stages` is `gathered_stages`. The other arguments after `scale_grads` move PyTorch's
    transfers, gathers and waits, and change no result. schedc places those itself, for the costs.
    """

    source: ClassVar[str | None] = None

    def __init__(
        self,
        stages: Sequence[PipelineStage],
        n_microbatches: int,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        args_chunk_spec: Any = None,
        kwargs_chunk_spec: Any = None,
        output_merge_spec: Any = None,
        scale_grads: bool = True,
        backward_requires_autograd: bool = True,
        defer_pp_recv: bool = False,
        max_active_stages: int | None = None,
        unshard_lookahead: Lookahead = "full",
        *,
        defer_reduce_grad_wait: bool = False,
        max_outstanding_sends: int | None = None,
        use_full_backward: bool | None = None,
        **named_options: Any,
    ) -> None:
        if use_full_backward is not None:
            warnings.warn("use_full_backward has no effect: the schedule decides", stacklevel=2)
        if unshard_lookahead not in ("full", "auto") and not isinstance(unshard_lookahead, tuple):
            raise ValueError(
                f"unshard_lookahead must be 'full', 'auto' or a tuple, not {unshard_lookahead!r}"
            )
        if max_outstanding_sends is not None and not _is_count(max_outstanding_sends, least=0):
            raise ValueError("max_outstanding_sends must be a non-negative integer")
        if max_active_stages is not None:
            if not _is_count(max_active_stages, least=1):
                raise ValueError("max_active_stages must be a positive integer")
            if named_options.setdefault("gathered_stages", max_active_stages) != max_active_stages:
                raise ValueError("max_active_stages is gathered_stages: give one of them")
        super().__init__(
            self.source,
            stages,
            n_microbatches,
            loss_fn,
            args_chunk_spec,
            kwargs_chunk_spec,
            output_merge_spec,
            scale_grads,
            **named_options,
        )

    def _load_csv(self, filename: StrPath, format: Format = "compute_only") -> None:
        """Replaces the schedule. The file's cells tell which of the two formats it is in."""
        _check_format(format)
        self._load(filename)

    def _dump_csv(self, filename: StrPath) -> None:
        Path(filename).write_text(self._as_csv("compute_only"))

    def _validate_and_set_stage_mapping(self, actions: Order) -> None:
        """A subclass calls it with the order that it has written."""
        self.pipeline_order = actions
        self._follow_order()

    def _as_csv(self, format: Format) -> str:
        _check_format(format)
        self._follow_order()
        if (checked := self._checked()) is None:
            return ""
        target: Target = "torch-csv" if format == "compute_only" else "torch-comms-csv"
        return checked.compile(target, torch_version=torch.__version__)


class _PipelineScheduleRuntime(PipelineScheduleMulti):
    """Empty until `_load_csv` or `_prepare_schedule_with_comms`."""

    @property
    def pipeline_order_with_comms(self) -> Order:
        """As exported for PyTorch. schedc's runtime may order its own transfers otherwise."""
        return read_only(order_in(self._as_csv("compute_comms")))

    @pipeline_order_with_comms.setter
    def pipeline_order_with_comms(self, actions: Order) -> None:
        self._prepare_schedule_with_comms(actions, "compute_comms")

    def register_custom_function(self, computation_type: Any, custom_function: Any) -> NoReturn:
        raise NotImplementedError(refusal_of(type(self), "register_custom_function"))

    def _prepare_schedule_with_comms(self, actions: Order, format: Format = "compute_only") -> None:
        _check_format(format)
        self._load(prove_order(actions))

    def _dump_csv(self, filename: StrPath, format: Format = "compute_comms") -> None:
        Path(filename).write_text(self._as_csv(format))


class _ScheduleForwardOnly(PipelineScheduleSingle):
    source = "forward-only"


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
        *options: Any,
        **named_options: Any,
    ) -> None:
        super().__init__(
            stages,
            n_microbatches,
            loss_fn,
            named_options.pop("args_chunk_spec", None),
            named_options.pop("kwargs_chunk_spec", None),
            output_merge_spec,
            scale_grads,
            *options,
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


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _check_format(format: str) -> None:
    if format not in ("compute_only", "compute_comms"):
        raise ValueError(f"unknown format {format!r}")
