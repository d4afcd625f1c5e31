"""All that is learnt from trial runs of a model: its dataflow, and how its loss adds up."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import nn

from schedc.pipelining.splitting.batch import Batch
from schedc.pipelining.splitting.means import Mean, MeanMode
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.tracing import Trace, Tracer
from schedc.pipelining.splitting.units import cannot_cut

Reduction: TypeAlias = Literal["mean", "sum"]


@dataclass
class Survey:
    trace: Trace
    #: The example's rows that were traced.
    rows: range
    #: Whether the batch's loss is the sum of its parts' losses, and not their mean.
    is_sum: bool
    #: Of the means after the last layer, the numbers of those whose count grows with the batch.
    counted: list[int]
    #: The first call that is not over when the first of those is taken.
    loss_start: int


@dataclass(frozen=True)
class _Seen:
    #: NaN if it depends on the weights.
    count: float
    size: int
    finished_calls: int


class Surveys:
    """One for each kind of batch and each mode of the model, made when it is first needed."""

    def __init__(self, subject: Subject, microbatches: int, reduction: Reduction | None) -> None:
        self._subject, self._microbatches, self._reduction = subject, microbatches, reduction
        self._known: dict[Any, Survey] = {}
        self._is_closed = False

    def of(self, batch: Batch) -> Survey:
        model = self._subject.model
        settings = getattr(getattr(model, "config", None), "__dict__", {})
        flags = {name: each for name, each in settings.items() if isinstance(each, bool)}
        key = batch.structure(), model.training, repr(flags)
        if key not in self._known:
            if self._is_closed:
                raise cannot_cut("under FSDP, every batch must have the example's keys and flags")
            with torch.enable_grad():
                count = min(self._microbatches, batch.rows)
                self._known[key] = _survey(self._subject, batch, count, self._reduction)
        return self._known[key]

    def close(self, example: Batch) -> None:
        """Call it before sharding. After that a trial run would have to gather weights."""
        with training_mode(self._subject.model, not self._subject.model.training):
            self.of(example)
        self._is_closed = True


def _survey(
    subject: Subject, batch: Batch, microbatches: int, reduction: Reduction | None
) -> Survey:
    """Runs one microbatch, and then the same rows twice over. What doubles is a sum or a count."""
    for rows in batch.divide(microbatches):
        trace, once = _run(subject, batch, rows)
        if math.isfinite(trace.loss) and trace.loss != 0:
            break
    else:
        raise ValueError(
            f"the loss is {float(trace.loss)} on the example batch: give one with targets"
        )
    with torch.no_grad():
        doubled, twice = _run(subject, batch, [*rows, *rows])
    if len(once) != len(twice):
        raise cannot_cut("its loss takes a number of means that depends on the batch's size")
    counted = [
        number
        for number, (one, two) in enumerate(zip(once, twice, strict=True))
        if one.count != 0
        and math.isclose(two.count, 2 * one.count, rel_tol=1e-4)
        and two.size in (1, 2 * one.size)
    ]

    if reduction is None:
        losses = trace.loss, doubled.loss
        if trace.flow.is_random:
            with training_mode(subject.model, False), torch.no_grad():
                losses = (
                    _run(subject, batch, rows)[0].loss,
                    _run(subject, batch, [*rows, *rows])[0].loss,
                )
        reduction = _reduction_of(float(losses[1] / losses[0]), bool(counted), subject)
    if reduction == "sum" or not counted:
        return Survey(trace, rows, reduction == "sum", [], 0)
    loss_start = once[counted[0]].finished_calls
    if reason := trace.flow.obstacle_at(loss_start):
        raise cannot_cut(reason)
    return Survey(trace, rows, False, counted, loss_start)


@contextmanager
def training_mode(model: nn.Module, trains: bool) -> Iterator[None]:
    flags = {each: each.training for each in model.modules()}
    model.train(trains)
    try:
        yield
    finally:
        for module, flag in flags.items():
            module.training = flag


def _run(subject: Subject, batch: Batch, rows: Sequence[int]) -> tuple[Trace, list[_Seen]]:
    seen: list[_Seen] = []
    inputs = batch.take(rows)
    needs_gradients = torch.is_grad_enabled()
    with subject.weights.trial() as stand_ins, torch.set_grad_enabled(needs_gradients):
        tracer = Tracer(subject, stand_ins)

        def note(mean: Mean) -> None:
            count: Any = mean.count
            is_learnt = isinstance(count, torch.Tensor) and tracer.depends_on_weights(count)
            seen.append(
                _Seen(math.nan if is_learnt else float(count), mean.size, tracer.finished_calls)
            )

        with MeanMode(note):
            return tracer.run(inputs, after_layer=seen.clear), seen


def _reduction_of(growth: float, has_counts: bool, subject: Subject) -> Reduction:
    is_coarse = torch.is_autocast_enabled(subject.device.type) or any(
        each.element_size() < 4 for each in subject.weights.absent.values()
    )
    tolerance = 2e-2 if is_coarse else 1e-3
    if math.isclose(growth, 1, rel_tol=tolerance):
        return "mean"
    if math.isclose(growth, 2, rel_tol=tolerance) and not has_counts:
        return "sum"
    raise ValueError(
        f"cannot tell whether the loss is a mean or a sum over samples: it is {growth:.3g} times "
        'as large when each sample comes twice. Pass reduction="mean" or reduction="sum"'
    )
