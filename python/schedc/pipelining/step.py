"""One step's forwards, which the runtime calls in its own order, and what they leave behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from schedc.pipelining import boundary
from schedc.pipelining.microbatches import Microbatches
from schedc.pipelining.outputs import detached
from schedc.pipelining.stage import PipelineStage


@dataclass
class Step:
    stages: Mapping[int, PipelineStage]
    batch: Microbatches
    loss_fn: Callable[..., torch.Tensor] | None
    loss_kwargs: Mapping[str, Any]
    trains: bool
    keeps_losses: bool
    keeps_outputs: bool
    #: By microbatch.
    losses: dict[int, torch.Tensor] = field(default_factory=dict)
    outputs: dict[int, Any] = field(default_factory=dict)
    #: The last stage's, between its forward and the loss.
    _output: Any = None

    def forward(
        self, index: int, microbatch: int, received: boundary.Tensors, note: str
    ) -> tuple[boundary.Tensors, str]:
        stage = self.stages[index]
        args = self.batch.args[microbatch] if index == 0 else boundary.unpack(stage, received, note)
        output = stage.submod(*args, **self.batch.kwargs[microbatch])
        stage.compare_with_examples(args, output)
        if not stage.is_last:
            return boundary.pack(stage, output)

        if self.keeps_outputs:
            self.outputs[microbatch] = detached(output)
        if self.loss_fn is not None:
            self._output = output
            if not self.trains:  # The runtime asks for a loss only to train.
                self.loss(microbatch)
        return [], ""

    def loss(self, microbatch: int) -> torch.Tensor:
        assert self.loss_fn is not None
        output, self._output = self._output, None
        target = None if self.batch.targets is None else self.batch.targets[microbatch]
        loss = self.loss_fn(output, target, **self.loss_kwargs)
        if not isinstance(loss, torch.Tensor):
            raise TypeError(f"loss_fn must return a tensor, not a {type(loss).__name__}")
        if self.keeps_losses:
            self.losses[microbatch] = loss.detach()
        return loss.full_tensor() if isinstance(loss, DTensor) else loss
