"""Runs torchtitan's pipelines on schedc. Written against torchtitan 0.3.

spec = dataclasses.replace(spec, pipelining_fn=schedc.torchtitan.pipelining_fn)
"""

from collections.abc import Callable
from typing import Any

import torch

from schedc.pipelining import PipelineStage, Schedule, get_schedule_class

Pipelined = tuple[Any, list[torch.nn.Module], bool, bool]


def adapt(theirs: Callable[..., Pipelined]) -> Callable[..., Pipelined]:
    """Wraps a model's own `pipelining_fn`, which still splits and parallelises the model."""

    def ours(model: torch.nn.Module, **options: Any) -> Pipelined:
        schedule, parts, has_first_stage, has_last_stage = theirs(model, **options)
        return (
            _replace(schedule, options["parallelism"], options["parallel_dims"]),
            parts,
            has_first_stage,
            has_last_stage,
        )

    return ours


def pipelining_fn(model: torch.nn.Module, **options: Any) -> Pipelined:
    """For the models whose own function is torchtitan's `pipeline_llm`."""
    from torchtitan.distributed.pipeline_parallel import pipeline_llm

    return adapt(pipeline_llm)(model, **options)


def _replace(schedule: Any, parallelism: Any, parallel_dims: Any) -> Schedule:
    def get_mesh(names: tuple[str, ...], _layout: object) -> Any:
        return parallel_dims.get_mesh(list(names))

    stages = [
        PipelineStage(
            theirs.submod,
            theirs.stage_index,
            theirs.num_stages,
            theirs.device,
            group=theirs.group,
            get_mesh=get_mesh,
        )
        for theirs in (schedule._stages if hasattr(schedule, "_stages") else [schedule._stage])
    ]
    source = (
        parallelism.pipeline_parallel_schedule_csv
        or get_schedule_class(parallelism.pipeline_parallel_schedule).source
    )
    return Schedule(
        source,
        stages,
        schedule._n_microbatches,
        schedule._loss_fn,
        scale_grads=schedule.scale_grads,
    )
