"""One rank's piece of the model."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

Example: TypeAlias = torch.Tensor | tuple[torch.Tensor | None, ...] | None


class PipelineStage:
    """Takes the arguments of PyTorch's `PipelineStage`, and some of its own.

    Shapes are found out as the stage runs, and may change. Example tensors are therefore not
    needed; if given, they are held against the first microbatch.

    `tied` names the parameters of which stages on other ranks hold copies under the same names.
    The copies start out equal, and each gets the sum of all their gradients. It is an error if no
    other stage has the name, or if the copies come to differ.

    Turn `split_backward` off if the stage needs its whole backward in one run of autograd.

    `loss_fn` is for a stage with no edge out, in place of the schedule's.

    With `sliced`, a schedule with slices cuts each sequence along the second dimension, and the
    module gets the keyword `carried`: a mapping of tensors, empty for the first piece, in which it
    leaves what the next piece needs. Gradients flow back through it.

    `overlap(backward, *args, **kwargs)` stands in for the module in an overlapped cell. It calls
    `backward`, the cell's other half, where that hides the most.
    """

    def __init__(
        self,
        submodule: torch.nn.Module,
        stage_index: int,
        num_stages: int,
        device: torch.device | str,
        input_args: Example = None,
        output_args: Example = None,
        output_grads: Example = None,
        input_grads: Example = None,
        group: dist.ProcessGroup | None = None,
        dw_builder: None = None,
        get_mesh: Callable[..., Any] | None = None,
        *,
        tied: Mapping[str, torch.Tensor] | None = None,
        split_backward: bool = True,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        sliced: bool = False,
        overlap: Callable[..., Any] | None = None,
    ) -> None:
        if not 0 <= stage_index < num_stages:
            raise ValueError(f"stage {stage_index} is not one of {num_stages} stages")
        if dw_builder is not None:
            raise NotImplementedError(
                "dw_builder is not supported: schedc splits the backward itself"
            )
        if output_grads is not None or input_grads is not None:
            raise NotImplementedError(
                "output_grads and input_grads are not supported: gradients follow their tensors"
            )
        self.submod = submodule
        self.stage_index = stage_index
        self.num_stages = num_stages
        self.device = torch.device(device)
        self.group = dist.group.WORLD if group is None else group
        self.group_rank: int = 0 if self.group is None else self.group.rank()
        self.group_size: int = 1 if self.group is None else self.group.size()
        self.get_mesh = get_mesh
        self.tied = dict(tied or {})
        self.loss_fn = loss_fn
        self.sliced = sliced
        self.overlap = overlap
        #: Whether the latest forward is an R, in which the module should not count or log.
        self.is_recomputing = False
        self._split_backward = split_backward
        self._examples = {"input_args": input_args, "output_args": output_args}

    @property
    def is_first(self) -> bool:
        return self.stage_index == 0

    @property
    def is_last(self) -> bool:
        return self.stage_index == self.num_stages - 1

    def modules(self) -> list[torch.nn.Module]:
        return list(self.submod.modules()) if isinstance(self.submod, torch.nn.Module) else []

    def parameters(self) -> list[torch.Tensor]:
        return list(self.submod.parameters()) if isinstance(self.submod, torch.nn.Module) else []

    def checked_ties(self) -> dict[str, torch.Tensor]:
        for name, weight in self.tied.items():
            if isinstance(weight, DTensor):
                raise NotImplementedError(f"the tied weight {name!r} cannot be a DTensor")
            if not any(weight is own for own in self.parameters()):
                raise ValueError(
                    f"the tied weight {name!r} is no parameter of stage {self.stage_index}: "
                    "set `tied`, and make the schedule, after whatever replaces the parameters"
                )
        return self.tied

    def splits_backward(self) -> bool:
        return self._split_backward

    def compare_with_examples(self, inputs: object, outputs: object) -> None:
        """Does nothing after the first call."""
        if not self._examples:
            return
        examples, self._examples = self._examples, {}
        for (name, example), actual in zip(examples.items(), (inputs, outputs), strict=True):
            if example is not None and _describe(example) != _describe(actual):
                raise ValueError(
                    f"stage {self.stage_index}: {name} promised {_describe(example)}, "
                    f"but the first microbatch has {_describe(actual)}"
                )


def as_tuple(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _describe(tensors: object) -> list[str]:
    return [
        f"{tensor.dtype}{list(tensor.shape)}"
        for tensor in as_tuple(tensors)
        if isinstance(tensor, torch.Tensor)
    ]
