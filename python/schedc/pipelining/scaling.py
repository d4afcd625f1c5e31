"""PyTorch's `scale_grads`, but right when gradients accumulate over several steps."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def dividing_gradients(modules: list[torch.nn.Module], divisor: int) -> Iterator[None]:
    """Divides what the block adds to the gradients, and only that. `modules` lists children too.

    Scaling the loss would miss the gradients that auxiliary losses inject in the backward.
    """
    for gradients in _gradients_by_mesh(modules):
        torch._foreach_mul_(gradients, divisor)
    try:
        yield
    finally:
        for gradients in _gradients_by_mesh(modules):
            torch._foreach_div_(gradients, divisor)


def _gradients_by_mesh(modules: list[torch.nn.Module]) -> list[list[torch.Tensor]]:
    """One operation cannot take DTensors of several meshes, or plain tensors beside them."""
    by_mesh: dict[object, dict[int, torch.Tensor]] = defaultdict(dict)
    for module in modules:
        for parameter in module._parameters.values():
            if parameter is not None and (gradient := parameter.grad) is not None:
                by_mesh[getattr(gradient, "device_mesh", None)][id(parameter)] = gradient
    return [list(each.values()) for each in by_mesh.values()]
