"""One rank's piece of the model."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.tensor import DTensor
from torch.utils.hooks import RemovableHandle

from schedc.pipelining.native import StageFacts
from schedc.pipelining.overrides import RefusesOverrides
from schedc.pipelining.routes import PipeInfo, routes_in

Example: TypeAlias = torch.Tensor | tuple[torch.Tensor | None, ...] | None


@dataclass(frozen=True, kw_only=True)
class PipelineStageInfo:
    """Tells a forward context which forward it surrounds."""

    stage_index: int
    microbatch_index: int
    #: Never true: schedc makes no trial run to find the shapes.
    is_metadata_inference: bool = False


ContextFactory: TypeAlias = Callable[[PipelineStageInfo], AbstractContextManager[Any]]


class PipelineStage(RefusesOverrides):
    """Takes the arguments of PyTorch's `PipelineStage`, and some of its own.

    Shapes are found out as the stage runs, and may change. Example tensors are therefore not
    needed; if given, they are held against the first microbatch. Gradients take the form of their
    tensors, so `output_grads` and `input_grads` are not used.

    `dw_builder` is for a module that computes weight gradients by itself. It is called after each
    backward, and the function that it returns runs as that microbatch's W, or at the end of its B.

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
        dw_builder: Callable[[], Callable[[], None]] | None = None,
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
        self._refuse_overrides()
        self.submod = submodule
        self.stage_index = stage_index
        self.num_stages = num_stages
        self.device = torch.device(device)
        self.group = dist.group.WORLD if group is None else group
        self.group_rank: int = 0 if self.group is None else self.group.rank()
        self.group_size: int = 1 if self.group is None else self.group.size()
        self.dw_builder = dw_builder
        self.get_mesh = get_mesh
        self.tied = dict(tied or {})
        self.loss_fn = loss_fn
        self.sliced = sliced
        self.overlap = overlap
        #: Whether the latest forward is an R, in which the module should not count or log.
        self.is_recomputing = False
        self._split_backward = split_backward
        self._examples = {"input_args": input_args, "output_args": output_args}
        self._example_meshes = [
            example.device_mesh
            for example in (*as_tuple(input_args), *as_tuple(output_args))
            if isinstance(example, DTensor)
        ]
        self._forward_contexts: OrderedDict[int, ContextFactory] = OrderedDict()

    @property
    def is_first(self) -> bool:
        return self.stage_index == 0

    @property
    def is_last(self) -> bool:
        return self.stage_index == self.num_stages - 1

    def register_forward_context(self, context_factory: ContextFactory) -> RemovableHandle:
        """Each forward, and each recomputation, then runs within a context from the factory."""
        if self._forward_contexts:
            raise RuntimeError("a forward context is already registered: remove its handle first")
        handle = RemovableHandle(self._forward_contexts)
        self._forward_contexts[handle.id] = context_factory
        return handle

    def scale_grads(self, grad_scale_factor: float) -> None:
        """Divides the gradients of the stage's parameters."""
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad.div_(grad_scale_factor)

    def modules(self) -> list[torch.nn.Module]:
        return list(self.submod.modules()) if isinstance(self.submod, torch.nn.Module) else []

    def parameters(self) -> list[torch.Tensor]:
        return list(self.submod.parameters()) if isinstance(self.submod, torch.nn.Module) else []

    def meshes(self) -> list[Any]:
        """Those of its examples and parameters."""
        sharded = (weight for weight in self.parameters() if isinstance(weight, DTensor))
        return [*self._example_meshes, *(weight.device_mesh for weight in sharded)]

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

    def facts(self) -> StageFacts:
        return StageFacts(
            parameters=self.parameters(),
            tied=self.checked_ties(),
            splits_backward=self.splits_backward(),
            takes_slices=self.sliced,
            overlaps=self.overlap is not None,
            builds_weight_work=self.dw_builder is not None,
        )

    def run_forward(
        self,
        microbatch: int,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        backward: Callable[[], None] | None,
    ) -> Any:
        """`backward` is the other half of an overlapped cell."""
        if not self._forward_contexts:
            return self._call(args, kwargs, backward)
        (factory,) = self._forward_contexts.values()
        with factory(PipelineStageInfo(stage_index=self.stage_index, microbatch_index=microbatch)):
            return self._call(args, kwargs, backward)
        raise RuntimeError("the forward context has suppressed an exception from the stage")

    def _call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], backward: Callable[[], None] | None
    ) -> Any:
        if backward and self.overlap:
            output = self.overlap(backward, *args, **kwargs)
        else:
            output = self.submod(*args, **kwargs)
        self.compare_with_examples(args, output)
        return output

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


class TracedStage(PipelineStage):
    """A stage of a `Pipe`. Only the first takes the model's inputs, and it hands on those that
    later stages use. The last returns all the model's outputs, in a tuple if there are several."""

    def __init__(
        self,
        stage_module: torch.nn.Module,
        stage_index: int,
        pipe_info: PipeInfo,
        device: torch.device | str,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        super().__init__(stage_module, stage_index, pipe_info.num_stages, device, group=group)
        self.pipe_info = pipe_info
        self._route = routes_in(pipe_info.graph)[stage_index]
        if not any(weight.is_meta or is_fake(weight) for weight in self.parameters()):
            stage_module.to(self.device)

    def checked_ties(self) -> dict[str, torch.Tensor]:
        """The pipe's ties are looked up by name, since a trainer may replace the parameters."""
        for tie, names in self.pipe_info.ties[self.stage_index].items():
            traced = next(each for each in self.modules() if isinstance(each, torch.fx.GraphModule))
            weight, *others = map(traced.get_parameter, names)
            if any(other is not weight for other in others):
                raise ValueError(
                    f"{names} of stage {self.stage_index} were one weight when the model was "
                    "traced: make them one again"
                )
            self.tied[tie] = weight
        return super().checked_ties()

    def _call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], backward: Callable[[], None] | None
    ) -> Any:
        inputs = self.pipe_info.inputs.flatten(args, kwargs) if self.is_first else args
        outputs = self._route.run(self.submod, inputs)
        return outputs[0] if self.is_last and len(outputs) == 1 else outputs


#: PyTorch's name for the base of both kinds of stage.
_PipelineStageBase = PipelineStage


def build_stage(
    stage_module: torch.nn.Module,
    stage_index: int,
    pipe_info: PipeInfo,
    device: torch.device | str,
    group: dist.ProcessGroup | None = None,
) -> PipelineStage:
    """`stage_module` is `pipe.get_stage_module(stage_index)`, which DDP or FSDP may wrap, and
    `pipe_info` is `pipe.info()`."""
    if not isinstance(pipe_info, PipeInfo):
        raise TypeError(
            "pipe_info must come from schedc.pipelining.pipeline: PyTorch's own does not say which "
            "weights the stages share"
        )
    return TracedStage(stage_module, stage_index, pipe_info, device, group)


def as_tuple(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _describe(tensors: object) -> list[str]:
    return [
        f"{tensor.dtype}{list(tensor.shape)}"
        for tensor in as_tuple(tensors)
        if isinstance(tensor, torch.Tensor)
    ]
