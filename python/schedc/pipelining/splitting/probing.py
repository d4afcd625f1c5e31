"""Finds out, by two small steps of the pipeline, whether trimming leaves the gradients alone."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor

from schedc.pipelining.splitting.absent import tensors_in
from schedc.pipelining.splitting.batch import Batch, Part
from schedc.pipelining.splitting.padding import Padding
from schedc.pipelining.splitting.stepping import Stepper
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.trimming import COARSE, FINE, Trimming, without_dropout

#: A gradient is kept as this many sums. A prime, so that each sum runs across rows and columns.
_SUMS = 251
#: A gradient that is zero but for rounding is held against this share of the largest one.
_LEAST_SHARE = 0.01


def obstacle_in_gradients(
    subject: Subject,
    stepper: Stepper,
    weights: dict[str, torch.Tensor],
    survey: Survey,
    padding: Padding,
    trimming: Trimming,
) -> str | None:
    """Runs two rows of unequal length: padded in one microbatch, which is `model(**batch)` itself,
    and then trimmed in two. All ranks call it, and each judges its own `weights`.

    Rounding could hide a small term, such as a router's loss over all positions. So no gradient at
    all may reach a padded position, which holds exactly or not, in any precision.
    """
    width = min(padding.width, 2 * trimming.shortest + 2)
    lengths = [trimming.shortest, width - 1]
    probe = padding.probe(lengths)
    assert probe
    probe = Batch(probe.take(range(2), width))
    reached: list[torch.Tensor] = []

    def check_padding(gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            reached.extend(gradient[row, length:].any() for row, length in enumerate(lengths))

    def watch(output: Any) -> None:
        for tensor in tensors_in(output):
            if tensor.requires_grad and tensor.shape[:2] == (2, width):
                tensor.register_hook(check_padding)

    def gradients_of(parts: list[Part], **options: Any) -> dict[str, tuple[torch.Tensor, float]]:
        with without_dropout(survey):
            stepper.run_trial(probe, parts, **options)
        return {name: _take_summary(weight) for name, weight in weights.items()}

    expected = gradients_of([Part(range(2))], observer=watch)
    apart = [Part([row], length) for row, length in enumerate(lengths)]
    together = [Part(range(2), max(lengths))]
    actual = gradients_of(apart if stepper.microbatches > 1 else together, trimming=trimming)

    if any(reached):
        return "gradients pass through it"
    tolerance = COARSE if subject.is_coarse() else FINE
    least = _LEAST_SHARE * max((norm for _, norm in expected.values()), default=0)
    for name, (sums, norm) in expected.items():
        if not (actual[name][0] - sums).norm() <= tolerance * max(norm, least):
            return f"the gradient of {name} depends on it, or on how the rows are grouped"
    return None


def _take_summary(weight: torch.Tensor) -> tuple[torch.Tensor, float]:
    """Takes the gradient away, and gives a few sums of it, and its norm. A copy would take memory
    that nobody has allowed for. An error in the sums is about as large as that in the gradient."""
    gradient, weight.grad = weight.grad, None
    if gradient is None:
        return torch.zeros(_SUMS, dtype=torch.float64, device="cpu"), 0
    local = gradient.to_local() if isinstance(gradient, DTensor) else gradient
    flat = local.detach().to_dense().reshape(-1)
    flat = torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat
    body, rest = flat.tensor_split([len(flat) // _SUMS * _SUMS])
    wide = torch.promote_types(flat.dtype, torch.float32)
    sums = body.view(-1, _SUMS).sum(0, dtype=wide)
    sums[: len(rest)] += rest
    return sums.to("cpu", torch.float64), float(torch.linalg.vector_norm(flat, dtype=wide))
