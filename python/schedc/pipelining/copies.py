"""The copies of a stage sum the gradients of the parameters that it had at the first step. So no
other weight may get a gradient, which would cover only some of the microbatches."""

from collections.abc import Collection, Mapping

import torch
from torch.distributed.tensor import DTensor

from schedc.pipelining.stage import PipelineStage


class Copies:
    """Of one rank: `copied` are the numbers of those of its `stages` that other ranks hold too."""

    def __init__(self, stages: Mapping[int, PipelineStage], copied: Collection[int]) -> None:
        self._stages = stages
        self._summed = {index: stages[index].parameters() for index in copied}
        for index, parameters in self._summed.items():
            if not isinstance(stages[index].submod, torch.nn.Module):
                raise TypeError(f"stage {index} has copies, so it must be an nn.Module")
            if any(isinstance(parameter, DTensor) for parameter in parameters):
                raise NotImplementedError(
                    f"stage {index} has copies, so its parameters cannot be DTensors: "
                    "dualpipe-v needs no copies"
                )

    def summed(self) -> list[torch.Tensor]:
        return [parameter for own in self._summed.values() for parameter in own]

    def check_leaf(self, leaf: torch.Tensor) -> None:
        """For a leaf that gets a gradient and is not among `summed`."""
        if not isinstance(leaf, torch.nn.Parameter):
            return
        for index, stage in self._stages.items():
            if index not in self._summed and any(leaf is own for own in stage.parameters()):
                return
        raise ValueError(
            f"stage {min(self._summed)} has copies, which cannot sum the gradient of a "
            f"{list(leaf.shape)} weight that was no stage's parameter at the first step. Put it "
            "into a stage's module, even if only the loss uses it, and make a new schedule"
        )
