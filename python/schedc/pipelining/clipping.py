"""Clips gradients by their norm over all ranks of a pipeline."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch.distributed.tensor import DTensor

from schedc.pipelining.native import Runner

#: As in torch.nn.utils.clip_grad_norm_.
_GUARD_AGAINST_ZERO = 1e-6


@torch.no_grad()  # type: ignore[misc]
def clip_grad_norm(
    parameters: Iterable[torch.Tensor], max_norm: float, runner: Runner, device: torch.device
) -> torch.Tensor:
    """Replicas have equal gradients or shards of them, so only shards need summing among them."""
    trained = [parameter for parameter in dict.fromkeys(parameters) if parameter.grad is not None]
    squares = torch.zeros(1, dtype=torch.float64, device=device)
    for gradients in _alike(
        [parameter.grad for parameter in trained if not runner.is_tied_copy(parameter)]
    ):
        squares += _norm_of(gradients).to(squares) ** 2
    runner.sum_over_ranks(squares)

    norm = squares.sqrt().squeeze()
    factor = (max_norm / (norm + _GUARD_AGAINST_ZERO)).clamp(max=1.0)
    for gradients in _alike([parameter.grad for parameter in trained]):
        local = [
            gradient.to_local() if isinstance(gradient, DTensor) else gradient
            for gradient in gradients
        ]
        wide = torch.promote_types(local[0].dtype, torch.float32).to_real()
        torch._foreach_mul_(local, factor.to(local[0].device, wide))
    return norm


def _norm_of(gradients: list[torch.Tensor]) -> torch.Tensor:
    """In float32 at least."""
    wide = torch.promote_types(gradients[0].dtype, torch.float32)
    if isinstance(gradients[0], DTensor):  # Its _foreach_norm takes no dtype.
        norms = [torch.linalg.vector_norm(gradient.to(wide)) for gradient in gradients]
        return torch.linalg.vector_norm(torch.stack(norms)).full_tensor()
    values = [
        gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients
    ]
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values, 2, dtype=wide)))


def _alike(gradients: list[torch.Tensor]) -> Iterable[list[torch.Tensor]]:
    """Lists that one operation can take, in an order that all replicas share."""
    lists = defaultdict(list)
    for gradient in gradients:
        sharding = (
            (gradient.device_mesh, gradient.placements) if isinstance(gradient, DTensor) else None
        )
        lists[gradient.device, gradient.dtype, gradient.layout, sharding].append(gradient)
    return lists.values()
