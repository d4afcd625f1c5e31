"""The function that a Megatron trainer calls for each step."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.utils import get_model_config

from schedc.megatron import settings
from schedc.megatron.pipeline import Options, Pipeline
from schedc.megatron.step import Call
from schedc.pipelining import Schedule
from schedc.pipelining.source import Source, origin_for
from schedc.schedule import Costs, MemoryLimit

#: By a model's first chunk. Trainers ask for the function anew, some of them at every step.
_pipelines: WeakKeyDictionary[torch.nn.Module, list[tuple[object, Pipeline]]] = WeakKeyDictionary()


def get_forward_backward_func(
    source: Source,
    pp_size: int | None = None,
    vp_size: int | None = None,
    schedule_pg_collection: object = None,
    *,
    params: Mapping[str, int] | None = None,
    costs: Costs = None,
    memory_limit: MemoryLimit = None,
    timeout: float = 600,
    dynamic_shapes: bool = False,
    max_transfer_sms: int = 4,
) -> "ForwardBackward":
    """Stands in for Megatron's function of this name. `source` and the keywords are `Schedule`'s.

    Megatron chooses among its schedules by `pp_size` and `vp_size`. Here they change nothing: each
    call takes its shape from its process groups and its list of chunks.
    """
    settings.check_communicators(None, schedule_pg_collection)
    origin = origin_for(source, params, costs, memory_limit)
    return ForwardBackward(Options(origin, timeout, dynamic_shapes, max_transfer_sms))


class ForwardBackward:
    """Takes the arguments of Megatron's schedules, and gives their results."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._schedule: Schedule | None = None

    @property
    def schedule(self) -> Schedule:
        """That of the latest training step, for `measure`, `synchronize` and the like."""
        if self._schedule is None:
            raise RuntimeError("there is no schedule until the first training step has run")
        return self._schedule

    def __call__(
        self,
        *,
        forward_step_func: Callable[..., Any],
        data_iterator: Any,
        model: torch.nn.Module | list[torch.nn.Module],
        num_microbatches: int,
        seq_length: int | None,
        micro_batch_size: int | None,
        decoder_seq_length: int | None = None,
        forward_only: bool = False,
        collect_non_loss_data: bool = False,
        first_val_step: bool | None = None,
        adjust_tensor_shapes_fn: Callable[..., Any] | None = None,
        p2p_communicator: Any = None,
        pg_collection: Any = None,
        force_all_reduce: bool | None = False,
    ) -> list[Any]:
        """`adjust_tensor_shapes_fn` is never called, since a receiver learns the real shapes."""
        settings.check_communicators(p2p_communicator, pg_collection)
        if p2p_communicator is not None and pg_collection is None:
            raise ValueError("a p2p_communicator needs its pg_collection")
        chunks = list(model) if isinstance(model, list) else [model]
        config = get_model_config(chunks[0])
        settings.check_config(config)
        call = Call(
            forward_step_func,
            _iterators_for(len(chunks), data_iterator),
            chunks,
            config,
            pg_collection or ProcessGroupCollection.use_mpu_process_groups(),
            num_microbatches,
            forward_only,
            collect_non_loss_data,
            first_val_step,
        )
        pipeline = self._pipeline_for(call)

        if config.timers is not None:
            config.timers("forward-backward", log_level=1).start(
                barrier=config.barrier_with_L1_time
            )
        sizes = [size or 0 for size in (micro_batch_size, seq_length, decoder_seq_length)]
        step = pipeline.run(call, sizes)
        if config.finalize_model_grads_func is not None and not forward_only:
            config.finalize_model_grads_func(
                chunks,
                step.tokens if config.calculate_per_token_loss else None,
                pg_collection=call.groups,
                force_all_reduce=force_all_reduce,
            )
        if config.timers is not None:
            config.timers("forward-backward").stop()
        return step.results()

    def _pipeline_for(self, call: Call) -> Pipeline:
        options = self._options._replace(
            origin=None if call.forward_only else self._options.origin,
            dynamic_shapes=self._options.dynamic_shapes or call.config.variable_seq_lengths,
        )
        key = (options, call.groups.pp, [id(chunk) for chunk in call.chunks])
        known = _pipelines.setdefault(call.chunks[0], [])
        pipeline = next((pipeline for its_key, pipeline in known if its_key == key), None)
        if pipeline is None:
            pipeline = Pipeline(call, options)
            known.append((key, pipeline))
        if not call.forward_only:
            self._schedule = pipeline.schedule
        return pipeline


def _iterators_for(chunks: int, given: Any) -> list[Any]:
    if given is None:
        return [None] * chunks
    iterators = given if isinstance(given, list) else [given]
    if len(iterators) != chunks:
        raise ValueError(
            f"data_iterator must be a list with an entry for each of the {chunks} model chunks, "
            f"but it has {len(iterators)}"
        )
    return iterators
