"""A rank's model chunks as the stages of a `Schedule`, kept from one call to the next."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from schedc.errors import Error
from schedc.megatron import settings
from schedc.megatron.delayed import delaying_layers
from schedc.megatron.order import Order
from schedc.megatron.placement import is_loop, rank_of_each_stage
from schedc.megatron.step import Call, Step
from schedc.pipelining import PipelineStage, Schedule
from schedc.pipelining.groups import refuse_fake
from schedc.pipelining.native import StageFacts
from schedc.schedule import CheckedSchedule, Origin, origin_of, prove


class Options(NamedTuple):
    #: None for a pipeline that only evaluates.
    origin: Origin | None
    timeout: float
    dynamic_shapes: bool
    max_transfer_sms: int


class _ChunkStage(PipelineStage):
    """The runtime sees the chunk's weights but not its modules, since Megatron runs the wrapper."""

    def __init__(self, chunk: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._weights = list(chunk.parameters())
        self._delays_products = bool(delaying_layers(chunk))

    def facts(self) -> StageFacts:
        return StageFacts(
            parameters=self._weights,
            tied={},
            splits_backward=True,
            takes_slices=False,
            overlaps=False,
            builds_weight_work=True,
            splits_too=True,
            takes_over_products=self._delays_products,
        )


class _Lent:
    """The step in progress. The stages reach the chunks only through it, so a pipeline that waits
    for its next step does not keep the model alive."""

    step: Step

    def forward(self, chunk: int, *inputs: Any, microbatch: int, shapes: torch.Tensor) -> Any:
        return self.step.forward(chunk, microbatch, inputs)

    def loss(self, output: torch.Tensor, _target: None) -> Any:
        return self.step.loss(output)

    def dw_runner(self, chunk: int) -> Callable[[], None]:
        return lambda: self.step.finish_backward(chunk)


class Pipeline:
    def __init__(self, call: Call, options: Options) -> None:
        group = call.groups.pp
        refuse_fake(group)
        self._rank_of_stage = rank_of_each_stage(call.chunks, group)
        self._stages = [
            stage for stage, rank in enumerate(self._rank_of_stage) if rank == group.rank()
        ]
        for chunk in call.chunks:
            settings.check_wrappers(chunk)
        if not is_loop(self._rank_of_stage):
            settings.check_v_placement(call.config, call.chunks)
        # An evaluation often has another count of microbatches, which a tuned program would refuse.
        for_evaluation = "interleaved-1f1b" if is_loop(self._rank_of_stage) else "zbv"
        self._origin = options.origin or origin_of((for_evaluation, None), None, None, None)
        self._orders: dict[int, Order] = {}
        self._device = _device_of(call.chunks)
        self._lent = _Lent()

        checked = self._prove(call)
        self._orders[call.microbatches].compare_across([call.groups.tp, call.groups.dp_cp])
        self.schedule = Schedule(
            checked,
            [self._stage_of(chunk, call) for chunk in range(len(call.chunks))],
            call.microbatches,
            self._lent.loss,
            scale_grads=False,
            timeout=options.timeout,
            dynamic_shapes=options.dynamic_shapes,
            max_transfer_sms=options.max_transfer_sms,
        )

    def run(self, call: Call, sizes: Sequence[int]) -> Step:
        """`sizes` are those that decide the shapes between the stages."""
        if call.microbatches not in self._orders:
            self._prove(call)
        self.schedule.n_microbatches = call.microbatches
        delaying = [delaying_layers(chunk) for chunk in call.chunks]
        for chunk, layers in zip(call.chunks, delaying, strict=True):
            if layers and not call.forward_only:
                settings.check_delayed_products(call.config, chunk)
        # The runtime remembers the messages' shapes by those of the inputs, which it never sees.
        shapes = torch.empty([*sizes, 0], device=self._device)
        inputs = [{"microbatch": index, "shapes": shapes} for index in range(call.microbatches)]

        step = Step(call, self._orders[call.microbatches], self._stages, delaying, self._device)
        run = self.schedule.eval if call.forward_only else self.schedule.step
        self._lent.step = step
        try:
            with nullcontext() if call.forward_only else step.training():
                run(kwarg_mbs=inputs, return_outputs=False)
        finally:
            del self._lent.step
        if call.config.calculate_per_token_loss and not is_loop(self._rank_of_stage):
            dist.all_reduce(step.tokens, group=call.groups.pp)  # Megatron asks the last rank.
        return step

    def _prove(self, call: Call) -> CheckedSchedule:
        ranks, chunks = call.groups.pp.size(), len(call.chunks)
        try:
            checked = prove(self._origin, ranks, call.microbatches, chunks)
        except Error as error:
            raise Error(
                error.code,
                f"{error}\nMegatron has built {chunks} chunk{'s' * (chunks > 1)} on each of "
                f"{ranks} ranks, and asks for {call.microbatches} microbatches",
            ) from None
        order = Order(checked, self._rank_of_stage)
        if not call.forward_only:
            if not order.uses("B") and not order.uses("I"):
                raise ValueError(
                    "the schedule has no backward, so it serves only forward_only=True"
                )
            settings.check_order(call.config, call.chunks, order, len(self._rank_of_stage))
        self._orders[call.microbatches] = order
        return checked

    def _stage_of(self, chunk: int, call: Call) -> PipelineStage:
        return _ChunkStage(
            call.chunks[chunk],
            partial(self._lent.forward, chunk),
            self._stages[chunk],
            len(self._rank_of_stage),
            self._device,
            group=call.groups.pp,
            dw_builder=partial(self._lent.dw_runner, chunk),
        )


def _device_of(chunks: Sequence[torch.nn.Module]) -> torch.device:
    """A rank may have no weights, if a layout leaves its stages empty."""
    weights = (weight for chunk in chunks for weight in chunk.parameters())
    first = next(weights, None)
    return torch.device(torch.cuda.current_device()) if first is None else first.device
