"""The model that is being split, with all that is needed to run it up to its loss."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import nn

from schedc.pipelining.splitting.batch import TARGET, Inputs
from schedc.pipelining.splitting.dataflow import Dataflow
from schedc.pipelining.splitting.units import Layers, Units
from schedc.pipelining.splitting.weights import Weights

LossFunction: TypeAlias = Callable[[Any, Any], torch.Tensor]


class Subject:
    def __init__(
        self,
        model: nn.Module,
        layers: Layers | None,
        loss_fn: LossFunction | None,
        device: torch.device,
    ) -> None:
        self.model = model
        self.units = Units(model, layers)
        self.weights = Weights(model, device)
        self.device = device
        self._loss_fn = loss_fn

    def weights_by_span(self, flow: Dataflow, spans: list[range]) -> list[set[str]]:
        """Weights that nothing uses go with the first, so that some rank keeps them."""
        weights = [flow.weights_of(span) for span in spans]
        weights[0] |= set(self.weights).difference(*weights)
        return weights

    def is_coarse(self) -> bool:
        """Whether it computes with fewer bits than float32 has."""
        return torch.is_autocast_enabled(self.device.type) or any(
            weight.element_size() < 4 for weight in self.weights.absent.values()
        )

    def loss(self, inputs: Inputs) -> torch.Tensor:
        if self._loss_fn is None:
            output = self.model(**inputs)
            loss = _loss_in(output)
        else:
            given = {name: value for name, value in inputs.items() if name != TARGET}
            loss = output = self._loss_fn(self.model(**given), inputs.get(TARGET))
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise ValueError(
                f"{type(self.model).__name__} gives no loss for a batch of {', '.join(inputs)}, "
                f"but a {type(output).__name__}. Add its labels to the batch; or pass `loss_fn`, "
                f"which gets the output and the batch's {TARGET!r}, and returns one number"
            )
        return loss


def _loss_in(output: Any) -> Any:
    if isinstance(output, Mapping):
        return output.get("loss")
    if hasattr(output, "loss"):
        return output.loss
    if isinstance(output, tuple | list):  # As (loss, logits) or (logits, loss).
        numbers = [part for part in output if isinstance(part, torch.Tensor) and part.dim() == 0]
        return numbers[0] if len(numbers) == 1 else None
    return output
