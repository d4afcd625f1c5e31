"""Puts schedc's schedule on the stages that torchtitan has cut and parallelised."""

import logging
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import pipelining as torch_pipelining

from schedc.pipelining import PipelineStage, Schedule
from schedc.pipelining.source import Source
from schedc.torchtitan.placement import Placement, check_split
from schedc.torchtitan.settings import Settings

#: The schedule, this rank's parts of the model, and whether it has the first and the last stage.
Pipelined = tuple[Any, list[torch.nn.Module], bool, bool]

logger = logging.getLogger(__name__)


def adapt(
    theirs: Callable[..., Pipelined],
    source: Source | None = None,
    *,
    chunks: int | None = None,
    **schedule_options: Any,
) -> Callable[..., Pipelined]:
    """Wraps a model's own `pipelining_fn` (0.3) or `pipeline` method (0.4), which still splits
    and parallelises the model. The other arguments are those of `configure`."""
    theirs = getattr(theirs, "_before_schedc", theirs)  # Of two calls, the later one counts.

    def ours(model: torch.nn.Module, **options: Any) -> Pipelined:
        settings = Settings(options["parallelism"], options["training"])
        meshes = options["parallel_dims" if settings.is_0_3 else "parallelism_context"]
        settings.refuse_cuda_graphs()
        _refuse_fake_group(meshes.get_mesh("pp").get_group(), settings)
        _refuse_dist_moe(model)
        settings.warn_of_ignored()

        chosen = settings.own_source() if source is None else source
        placement = Placement(
            chosen, settings, options["model_config"], chunks, schedule_options.get("params")
        )
        _refuse_recomputed_chunked_loss(options["loss_fn"], placement)
        placement.warn_if_loss_is_not_logged()
        parallelism = placement.stand_in()
        if (split := Settings(parallelism, settings.training).split) is not None:
            check_split(model, split, settings.split_field)
        stand_in, parts, _, _ = theirs(model, **{**options, "parallelism": parallelism})

        may_split = placement.splits_backward or bool(schedule_options.get("tune_steps"))
        stages = _stages_like(stand_in, placement, meshes, may_split)
        schedule = Schedule(
            chosen,
            stages,
            settings.microbatches,
            stand_in._loss_fn,
            scale_grads=stand_in.scale_grads,
            **{**settings.schedule_options(placement.most_chunks()), **schedule_options},
        )
        parts = parts[: len(stages)]
        # On a GPU a step can fail after it has returned, and its weights must not be saved then.
        parts[0].register_state_dict_pre_hook(lambda *_: schedule.synchronize())
        logger.info("schedc runs %s on the stages %s", chosen, placement.stages_by_rank)
        return schedule, parts, stages[0].is_first, stages[-1].is_last

    vars(ours)["_before_schedc"] = theirs
    return ours


def pipelining_fn(model: torch.nn.Module, **options: Any) -> Pipelined:
    """For the models whose own function is torchtitan's `pipeline_llm`."""
    from torchtitan.distributed.pipeline_parallel import pipeline_llm

    return adapt(pipeline_llm)(model, **options)


def _stages_like(
    stand_in: Any, placement: Placement, meshes: Any, may_split: bool
) -> list[PipelineStage]:
    theirs = stand_in._stages if hasattr(stand_in, "_stages") else [stand_in._stage]
    for stage in theirs:
        if isinstance(stage, PipelineStage):
            raise ValueError("this function runs on schedc already: adapt the model's own")
        if type(stage) is not torch_pipelining.PipelineStage:
            raise NotImplementedError(
                f"this model has stages of its own kind, {type(stage).__name__}, which only "
                "PyTorch's schedules can drive: train it with torchtitan's own pipeline"
            )
    indices = placement.stages_by_rank[theirs[0].group_rank]
    made = [stage.stage_index for stage in theirs]
    if made != (wanted := placement.stand_in_stages(theirs[0].group_rank)):
        raise ValueError(
            f"the model's own function made the stages {made}, and not {wanted}: it must follow "
            "the `parallelism` that it is given, as pipeline_llm does"
        )

    def get_mesh(names: tuple[str, ...], _layout: object) -> Any:
        return meshes.get_mesh(list(names))

    return [
        PipelineStage(
            stage.submod,
            index,
            placement.stages,
            stage.device,
            group=stage.group,
            get_mesh=get_mesh,
            split_backward=_prepare_backward(stage.submod, may_split),
        )
        for index, stage in zip(indices, theirs, strict=False)
    ]


def _prepare_backward(part: torch.nn.Module, may_split: bool) -> bool:
    """Returns whether the part's backward can be split.

    The linear layers of 0.4 add to `.grad` within the backward of their input, which only a whole
    backward allows. They go on doing so where the schedule has no W. Even a measured step must
    then leave the backward whole.
    """
    in_place = [module for module in part.modules() if getattr(module, "inplace_wgrad_accum", 0)]
    if not may_split:
        return not in_place
    for module in in_place:
        module.inplace_wgrad_accum = False
    return True


def _refuse_fake_group(group: dist.ProcessGroup, settings: Settings) -> None:
    if dist.get_backend(group) == "fake":
        setting = "comm.mode" if settings.is_0_3 else "comm.backend"
        raise NotImplementedError(
            "the pipeline's process group is a fake, but schedc's ranks must hear from each "
            f'other: set {setting} = "default"'
        )


def _refuse_recomputed_chunked_loss(loss_fn: object, placement: Placement) -> None:
    from torchtitan.components.loss import ChunkedLossWrapper

    last = placement.stages - 1
    if isinstance(loss_fn, ChunkedLossWrapper) and last in placement.recomputed_stages:
        raise NotImplementedError(
            f"the chunked loss runs a backward of its own, so stage {last} cannot be recomputed: "
            "give it no R, or set loss = CrossEntropyLoss.Config(...)"
        )


def _refuse_dist_moe(model: torch.nn.Module) -> None:
    kinds = {base.__name__ for module in model.modules() for base in type(module).__mro__}
    if "DistMoeRoutedExperts" in kinds:
        raise NotImplementedError(
            "Dist-MoE plans its memory from a schedule of PyTorch's: leave DistMoeTransform out "
            "of the recipe, and set dist_moe_runtime = None"
        )
