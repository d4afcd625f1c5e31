"""One step's forwards, which the runtime calls in its own order, and what they leave behind."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves

from schedc.pipelining import boundary
from schedc.pipelining.carried import Carried
from schedc.pipelining.microbatches import Microbatches
from schedc.pipelining.outputs import detached
from schedc.pipelining.stage import PipelineStage
from schedc.pipelining.state import SavedState

TensorsByName = dict[str, torch.Tensor]


@dataclass
class Step:
    stages: Mapping[int, PipelineStage]
    #: Those with no edge out.
    stages_with_loss: Collection[int]
    batch: Microbatches
    loss_fn: Callable[..., torch.Tensor] | None
    loss_kwargs: Mapping[str, Any]
    trains: bool
    keeps_losses: bool
    keeps_outputs: bool
    #: By microbatch: the sum of this rank's losses.
    losses: dict[int, torch.Tensor] = field(default_factory=dict)
    #: By stage and microbatch.
    outputs: dict[int, dict[int, Any]] = field(default_factory=dict)
    #: Of a stage with a loss, between its forward and that loss.
    _output: Any = None
    #: The stages that have had an F with an R.
    _recomputed: set[int] = field(default_factory=set)

    def forward(
        self,
        index: int,
        microbatch: int,
        received: boundary.Tensors,
        edges: Sequence[tuple[int, str]],
        is_recomputing: bool,
        carried: TensorsByName | None,
        backward: Callable[[], None] | None,
    ) -> tuple[boundary.Tensors, str, TensorsByName | None]:
        """`edges` has the number of tensors and the note of each edge in."""
        stage = self.stages[index]
        stage.is_recomputing = is_recomputing
        args = boundary.unpack_all(stage, received, edges) if edges else self.batch.args[microbatch]
        kwargs = self.batch.kwargs[microbatch]
        offered = Carried(index, carried or {}) if stage.sliced else None
        if offered is not None:
            kwargs = {**kwargs, "carried": offered}
        output = stage.run_forward(microbatch, args, kwargs, backward)
        if offered is not None:
            carried = offered.close()
        if index not in self.stages_with_loss:
            return *boundary.pack(stage, output), carried

        if self.keeps_outputs and not is_recomputing:
            self.outputs.setdefault(index, {})[microbatch] = detached(output)
        if self.loss_fn is not None:
            self._output = output
            if not self.trains:  # The runtime asks for a loss only to train.
                self.loss(index, microbatch)
        # The runtime wants them only to compare an R's with its F's.
        results = tree_leaves(output) if index in self._recomputed else []
        return [leaf for leaf in results if isinstance(leaf, torch.Tensor)], "", carried

    def loss(self, index: int, microbatch: int) -> torch.Tensor:
        stage = self.stages[index]
        loss_fn = stage.loss_fn or self.loss_fn
        assert loss_fn is not None
        output, self._output = self._output, None
        target = None if self.batch.targets is None else self.batch.targets[microbatch]
        own_kwargs = self.batch.loss_kwargs[microbatch] if self.batch.loss_kwargs else {}
        loss = loss_fn(output, target, **self.loss_kwargs, **own_kwargs)
        if not isinstance(loss, torch.Tensor):
            raise TypeError(f"loss_fn must return a tensor, not a {type(loss).__name__}")
        if self.keeps_losses and not stage.is_recomputing:
            earlier = self.losses.get(microbatch)
            self.losses[microbatch] = loss.detach() if earlier is None else earlier + loss.detach()
        return loss.full_tensor() if isinstance(loss, DTensor) else loss

    def build_weight_work(self, index: int) -> Callable[[], None]:
        builder = self.stages[index].dw_builder
        assert builder is not None
        if not callable(runner := builder()):
            raise TypeError(f"dw_builder must return a function, not a {type(runner).__name__}")
        return runner

    def copy_state(self, index: int) -> Callable[[], None]:
        self._recomputed.add(index)
        stage = self.stages[index]
        modules = stage.modules()
        loss_fn = stage.loss_fn or self.loss_fn
        if index in self.stages_with_loss and isinstance(loss_fn, torch.nn.Module):
            modules += loss_fn.modules()
        return SavedState(modules).exchange
