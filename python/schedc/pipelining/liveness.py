"""PyTorch's analysis of when activations are alive, for schedc's schedules."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch.distributed.pipelining import schedules

from schedc.pipelining.schedule import Schedule

#: None in the versions of PyTorch that have no such analysis.
PipelineActivationLiveness: Any = getattr(schedules, "PipelineActivationLiveness", None)


def analyze_pipeline_activation_liveness(
    schedule: Schedule,
    *,
    pp_rank: int,
    stage_indices: Sequence[int],
    granularity: Literal["microbatch", "stage_microbatch"],
) -> Any:
    """Gives each activation a slot. The positions in the result are those in `pipeline_order`."""
    if PipelineActivationLiveness is None:
        raise NotImplementedError(f"PyTorch {torch.__version__} has no such analysis: upgrade it")
    if schedule._tuning:
        raise ValueError("with tune_steps each step has its own order, so no slots hold for all")
    return schedules.analyze_pipeline_activation_liveness(
        schedule, pp_rank=pp_rank, stage_indices=stage_indices, granularity=granularity
    )
