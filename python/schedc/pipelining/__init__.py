"""A replacement for `torch.distributed.pipelining` that runs only proved schedules."""

from schedc.pipelining.named import (
    PipelineScheduleMulti,
    PipelineScheduleSingle,
    Schedule1F1B,
    ScheduleDualPipeV,
    ScheduleGPipe,
    ScheduleInterleaved1F1B,
    ScheduleInterleavedZeroBubble,
    ScheduleLoopedBFS,
    ScheduleZBVZeroBubble,
    _PipelineScheduleRuntime,
    get_schedule_class,
)
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.pipeline import SplitModel
from schedc.pipelining.splitting.split import split
from schedc.pipelining.stage import PipelineStage
from schedc.pipelining.step_tuning import StepTuning

__all__ = [
    "PipelineScheduleMulti",
    "PipelineScheduleSingle",
    "PipelineStage",
    "Schedule",
    "Schedule1F1B",
    "ScheduleDualPipeV",
    "ScheduleGPipe",
    "ScheduleInterleaved1F1B",
    "ScheduleInterleavedZeroBubble",
    "ScheduleLoopedBFS",
    "ScheduleZBVZeroBubble",
    "SplitModel",
    "StepTuning",
    "_PipelineScheduleRuntime",
    "get_schedule_class",
    "split",
]
