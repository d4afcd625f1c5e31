"""Spares an embedding on the CPU a gradient of its whole table for every microbatch.

To clear and add such a gradient can take as long as a layer does. On a GPU it is quick, and a
sparse one would make the host wait.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def adding_only_used_rows(units: Iterable[nn.Module]) -> Iterator[None]:
    """The gradients are sparse on their way, and dense again afterwards."""
    tables = [each for each in units if _is_ordinary_table(each)]
    for each in tables:
        each.sparse = True
    try:
        yield
    finally:
        for each in tables:
            each.sparse = False
            if each.weight.grad is not None and each.weight.grad.is_sparse:
                each.weight.grad = each.weight.grad.to_dense()


def _is_ordinary_table(unit: nn.Module) -> bool:
    """One whose gradient nothing sees before it is complete."""
    if not isinstance(unit, nn.Embedding) or unit.sparse or unit.scale_grad_by_freq:
        return False
    weight = unit.weight
    return (
        type(weight) is nn.Parameter
        and weight.is_cpu
        and weight.dtype in (torch.float32, torch.float64)
        and not (weight._backward_hooks or weight._post_accumulate_grad_hooks)
        and unit._compiled_call_impl is None
    )
