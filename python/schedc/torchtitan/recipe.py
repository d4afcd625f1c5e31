"""Makes a trainer's configuration build its pipeline with schedc."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from schedc.pipelining.source import Source
from schedc.torchtitan.adapter import Pipelined, adapt
from schedc.torchtitan.placement import Placement
from schedc.torchtitan.settings import Settings

Config = TypeVar("Config")


def configure(
    config: Config,
    source: Source | None = None,
    *,
    chunks: int | None = None,
    **schedule_options: Any,
) -> Config:
    """Changes a `Trainer.Config` so that schedc runs its pipeline, and returns it. Call it last.

    `source` is any schedule that `Schedule` takes, by default the one that `config` names. It
    decides how many stages there are, and where. `chunks` is the number on each rank, for a
    schedule that leaves it open. Further options are those of `Schedule`.
    """
    trainer: Any = config
    settings = Settings(trainer.parallelism, trainer.training)
    model_config = trainer.model_spec.model if settings.is_0_3 else trainer.model
    if settings.ranks > 1:
        settings.refuse_cuda_graphs()
        if source is not None:
            # The trainer chooses the rank that logs before it builds the pipeline.
            params = schedule_options.get("params")
            placement = Placement(source, settings, model_config, chunks, params)
            trainer.parallelism.pipeline_parallel_schedule = placement.name_for_metrics()

    def adapted(theirs: Callable[..., Pipelined]) -> Callable[..., Pipelined]:
        return adapt(theirs, source, chunks=chunks, **schedule_options)

    if not settings.is_0_3:
        trainer.model = _overriding_pipeline(model_config, adapted(model_config._owner.pipeline))
    elif theirs := trainer.model_spec.pipelining_fn:
        trainer.model_spec = dataclasses.replace(trainer.model_spec, pipelining_fn=adapted(theirs))
    return config


def _overriding_pipeline(model_config: Any, pipeline: Callable[..., Pipelined]) -> Any:
    """The same configuration, of a subclass of the model that has this method."""
    from torchtitan.config.override import derive

    config_class = dataclasses.make_dataclass(
        "Config", [], bases=(type(model_config),), kw_only=True, slots=True
    )
    config_class.__qualname__ = type(model_config).__qualname__
    model_class = model_config._owner
    # Defining a model's class is what makes its `Config` build it.
    type(model_class)(
        model_class.__name__, (model_class,), {"Config": config_class, "pipeline": pipeline}
    )
    return derive(model_config, config_class)
