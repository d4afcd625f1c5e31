"""One call's forwards, and what Megatron's schedules do around the forwards and the backwards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from megatron.core.pipeline_parallel import schedules

from schedc.megatron.data import Batches
from schedc.megatron.delayed import run_delayed_products
from schedc.megatron.order import Order
from schedc.megatron.synchronization import GradientSync, ParameterSync
from schedc.pipelining.stage import as_tuple


@dataclass(frozen=True)
class Call:
    """The arguments of Megatron's function, with a list for the chunks and for their iterators."""

    forward_step_func: Callable[..., Any]
    iterators: list[Any]
    chunks: list[torch.nn.Module]
    config: Any
    groups: Any
    microbatches: int
    forward_only: bool
    collect_non_loss_data: bool
    first_val_step: bool | None


@dataclass
class _Progress:
    """Of one chunk."""

    #: None if its forwards run in order, and so can draw from the iterator itself.
    batches: Batches | None
    forwards: int = 0
    #: The microbatches whose backward has begun, and how many have had their B or W.
    begun: set[int] = field(default_factory=set)
    finished: int = 0


class Step:
    """`stages` has the number of each chunk's stage, and `delaying` its `delaying_layers`."""

    def __init__(
        self,
        call: Call,
        order: Order,
        stages: Sequence[int],
        delaying: Sequence[list[Any]],
        device: torch.device,
    ) -> None:
        self._call = call
        self._stages = stages
        self._delaying = delaying
        self._last_stage = len(stages) * call.groups.pp.size() - 1
        self._window = order.forwards_before_backward(call.groups.pp.rank())
        self._progress = []
        for stage, iterator in zip(stages, call.iterators, strict=True):
            forwards = order.microbatches_of(stage, "F")
            is_buffered = iterator is not None and forwards != sorted(forwards)
            self._progress.append(_Progress(Batches(stage, iterator) if is_buffered else None))
        self._parameter_sync = ParameterSync(call.config, call.chunks)
        self._gradient_sync = GradientSync(call.config, call.chunks)
        self._deferring_head: Any = None
        #: They go with the step. A result may keep its graph, which would keep the step in turn.
        self._hooks = ExitStack()
        self._results: list[list[Any]] = [[] for _ in range(call.microbatches)]
        self.tokens = torch.zeros([], dtype=torch.int, device=device)

    def results(self) -> list[Any]:
        """What the loss function gave, in the order of the microbatches."""
        return [result for own in self._results for result in own]

    @contextmanager
    def training(self) -> Iterator[None]:
        call = self._call
        if call.config.finalize_model_grads_func is not None:
            self._deferring_head = schedules.clear_embedding_activation_buffer(
                call.config, call.chunks, self._last_stage in self._stages
            )
        with self._gradient_sync, self._hooks:
            yield

    def forward(self, chunk: int, microbatch: int, inputs: Sequence[Any]) -> Any:
        call, progress = self._call, self._progress[chunk]
        if not call.forward_only:
            self._parameter_sync.before_forward(chunk)
        batches = progress.batches
        (output,), tokens = schedules.forward_step(
            call.forward_step_func,
            batches.iterator_for(microbatch) if batches else call.iterators[chunk],
            call.chunks[chunk],
            call.microbatches,
            list(inputs) or [None],
            self._results[microbatch],
            call.config,
            cp_group_size=call.groups.cp.size(),
            collect_non_loss_data=call.collect_non_loss_data,
            checkpoint_activations_microbatch=self._checkpoints_all_layers(),
            is_first_microbatch=schedules.check_first_val_step(
                call.first_val_step, call.forward_only, progress.forwards == 0
            ),
            current_microbatch=microbatch,
            vp_stage=chunk if len(call.chunks) > 1 else None,
            is_last_stage=self._stages[chunk] == self._last_stage,
        )
        progress.forwards += 1
        self.tokens += tokens
        for tensor in as_tuple(output):
            if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
                hook = tensor.register_hook(lambda _: self._begin_backward(chunk, microbatch))
                self._hooks.enter_context(hook)
        return output

    def loss(self, output: torch.Tensor) -> Any:
        """Megatron's `forward_step` has applied all other factors."""
        scale = self._call.config.grad_scale_func
        return output if scale is None else scale(output)

    def finish_backward(self, chunk: int) -> None:
        """After each B or W."""
        call, progress = self._call, self._progress[chunk]
        waiting = max(1, len(progress.begun) - progress.finished)
        run_delayed_products(self._delaying[chunk], waiting)
        progress.finished += 1
        if progress.finished < call.microbatches:
            return
        if self._deferring_head is not None and self._stages[chunk] == self._last_stage:
            schedules.finish_embedding_wgrad_compute(
                call.config, self._deferring_head, True, call.groups.tp
            )
        self._gradient_sync.after_last_backward(chunk)

    def _begin_backward(self, chunk: int, microbatch: int) -> None:
        progress = self._progress[chunk]
        progress.begun.add(microbatch)
        if self._stages[chunk] == 0 and progress.finished == self._call.microbatches - 1:
            self._gradient_sync.before_last_whole_backward()

    def _checkpoints_all_layers(self) -> bool | None:
        """Of the forwards that a rank has in flight, only the first few checkpoint in part."""
        partial = self._call.config.num_microbatches_with_partial_activation_checkpoints
        if partial is None or self._last_stage == 0:
            return None
        forwards = sum(progress.forwards for progress in self._progress)
        return bool(forwards % self._window >= partial)
