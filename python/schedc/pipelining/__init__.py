"""A replacement for `torch.distributed.pipelining` that runs only proved schedules."""

from schedc.pipelining._IR import Pipe, SplitPoint, pipe_split, pipeline
from schedc.pipelining.liveness import (
    PipelineActivationLiveness,
    analyze_pipeline_activation_liveness,
)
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
    _PipelineSchedule,
    _PipelineScheduleRuntime,
    _ScheduleForwardOnly,
    get_schedule_class,
)
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.pipeline import SplitModel
from schedc.pipelining.splitting.split import split
from schedc.pipelining.stage import PipelineStage, PipelineStageInfo, build_stage
from schedc.pipelining.step_tuning import StepTuning

__all__ = [
    "Pipe",
    "PipelineActivationLiveness",
    "PipelineScheduleMulti",
    "PipelineScheduleSingle",
    "PipelineStage",
    "PipelineStageInfo",
    "Schedule",
    "Schedule1F1B",
    "ScheduleDualPipeV",
    "ScheduleGPipe",
    "ScheduleInterleaved1F1B",
    "ScheduleInterleavedZeroBubble",
    "ScheduleLoopedBFS",
    "ScheduleZBVZeroBubble",
    "SplitModel",
    "SplitPoint",
    "StepTuning",
    "_PipelineSchedule",
    "_PipelineScheduleRuntime",
    "_ScheduleForwardOnly",
    "analyze_pipeline_activation_liveness",
    "build_stage",
    "get_schedule_class",
    "pipe_split",
    "pipeline",
    "split",
]

# Last, since `schedules` repeats the names above.
from schedc.pipelining import microbatch as microbatch
from schedc.pipelining import schedules as schedules
