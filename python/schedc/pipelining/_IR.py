"""The tracing front end. PyTorch traces and cuts the model, and schedc's stages run the pieces."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import fx, nn
from torch.distributed.pipelining import _IR, SplitPoint, pipe_split
from torch.distributed.pipelining._IR import annotate_split_points

from schedc.pipelining.routes import PipeInfo, TracedInputs
from schedc.pipelining.stage import PipelineStage, build_stage

__all__ = ["Pipe", "SplitPoint", "annotate_split_points", "pipe_split", "pipeline"]

SplitPolicy = Callable[[fx.GraphModule], fx.GraphModule]


class Pipe(_IR.Pipe):
    """A traced model in stages, as `pipeline` makes it."""

    _inputs: TracedInputs
    _ties: list[dict[str, list[str]]]

    @staticmethod
    def from_tracing(
        mod: nn.Module,
        example_args: tuple[Any, ...],
        example_kwargs: dict[str, Any] | None = None,
        split_policy: SplitPolicy | None = None,
    ) -> "Pipe":
        return pipeline(mod, example_args, example_kwargs, split_policy=split_policy)

    def info(self) -> PipeInfo:
        return PipeInfo(
            self.split_gm.graph,
            self.num_stages,
            self.has_loss_and_backward,
            self._inputs,
            self._ties,
        )

    def build_stage(
        self, stage_index: int, device: torch.device | str, group: dist.ProcessGroup | None = None
    ) -> PipelineStage:
        module = self.get_stage_module(stage_index)
        # The trace has the example's device in calls such as torch.ones(..., device=x.device).
        _IR._modify_graph_op_device(module, torch.device(device))
        return build_stage(module, stage_index, self.info(), device, group)


def pipeline(
    module: nn.Module,
    mb_args: tuple[Any, ...],
    mb_kwargs: dict[str, Any] | None = None,
    split_spec: dict[str, SplitPoint] | None = None,
    split_policy: SplitPolicy | None = None,
) -> Pipe:
    """Cuts `module` at its calls of `pipe_split`, and where `split_spec` or `split_policy` say.

    `mb_args` and `mb_kwargs` are one microbatch. A weight that several stages use is tied.
    """
    pipe: Pipe = _IR.pipeline(module, mb_args, mb_kwargs, split_spec, split_policy)
    pipe.__class__ = Pipe  # PyTorch's tracer cannot be told which class to make.
    pipe._inputs = TracedInputs(module.forward, mb_args, mb_kwargs or {})
    _undo_replication(pipe, module)
    stages = [pipe.get_stage_module(index) for index in range(pipe.num_stages)]
    pipe._ties = _ties_among(stages, module)
    # PyTorch gives some first stages the model's signature. A Route calls all stages alike.
    stages[0].graph.set_codegen(fx.graph.CodeGen())
    stages[0].recompile()
    return pipe


def _undo_replication(pipe: Pipe, model: nn.Module) -> None:
    """PyTorch gives each stage a copy of a shared weight, and never sums their gradients."""
    for copies in pipe.replicated_params:
        for stage, name in copies.items():
            path, _, attribute = f"{stage}.{name}".rpartition(".")
            # The second call of a module "block" is named "block@1".
            original = model.get_parameter(re.sub(r"@\d+", "", name))
            setattr(pipe.split_gm.get_submodule(path), attribute, original)


def _ties_among(stages: list[nn.Module], model: nn.Module) -> list[dict[str, list[str]]]:
    holders = Counter(weight for stage in stages for weight in stage.parameters())
    shared = {weight: name for name, weight in model.named_parameters() if holders[weight] > 1}
    ties = []
    for stage in stages:
        names = defaultdict(list)
        for name, weight in stage.named_parameters(remove_duplicate=False):
            if weight in shared:
                names[shared[weight]].append(name)
        ties.append(dict(names))
    return ties
