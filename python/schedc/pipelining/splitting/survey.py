"""All that is learnt from trial runs of a model: its dataflow, and how its loss adds up."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import nn

from schedc.pipelining.splitting.batch import Batch, Inputs
from schedc.pipelining.splitting.means import Mean, MeanMode
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.tracing import CallObserver, Trace, Tracer
from schedc.pipelining.splitting.units import cannot_cut

Reduction: TypeAlias = Literal["mean", "sum"]


@dataclass
class Survey:
    trace: Trace
    #: The example's rows that were traced.
    rows: range
    #: Whether the batch's loss is the sum of its parts' losses, and not their mean.
    is_sum: bool
    #: The first call that is not over when the first counted mean is taken.
    loss_start: int = 0
    #: How many means are taken from there on, and the numbers among them of the counted ones: those
    #: whose count grows with the batch.
    means: int = 0
    counted: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Seen:
    count: float
    #: Whether the count is a tensor with no gradient, as of a mask, and not a size.
    is_tally: bool
    #: Whether the count depends on a weight, or on a layer's output.
    is_learnt: bool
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
        flags = {name: setting for name, setting in settings.items() if isinstance(setting, bool)}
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
    after_layers = trace.flow.starts[-1]
    early, late = _parted(once, after_layers)
    early_twice, late_twice = _parted(twice, after_layers)
    if len(late) != len(late_twice):
        raise cannot_cut("its loss takes a number of means that depends on the batch's size")
    growing = _growing(late, late_twice)
    counted = [number for number in growing if not late[number].is_learnt]

    if reduction is None:
        losses = trace.loss, doubled.loss
        if trace.flow.is_random:
            with training_mode(subject.model, False), torch.no_grad():
                losses = (
                    _run(subject, batch, rows)[0].loss,
                    _run(subject, batch, [*rows, *rows])[0].loss,
                )
        reduction = _reduction_of(float(losses[1] / losses[0]), bool(counted), subject)
    if reduction == "sum":
        return Survey(trace, rows, is_sum=True)
    _require_foreseeable(
        [early[number] for number in _growing(early, early_twice)], [late[n] for n in growing]
    )
    if not counted:
        return Survey(trace, rows, is_sum=False)
    loss_start = late[counted[0]].finished_calls
    if reason := trace.flow.obstacle_at(loss_start):
        raise cannot_cut(reason)
    before, own = map(len, _parted(late, loss_start))
    return Survey(trace, rows, False, loss_start, own, tuple(count - before for count in counted))


def _parted(seen: list[_Seen], calls: int) -> tuple[list[_Seen], list[_Seen]]:
    """Those taken before that many calls are over, and the others."""
    count = sum(read.finished_calls < calls for read in seen)
    return seen[:count], seen[count:]


def _growing(once: list[_Seen], twice: list[_Seen]) -> list[int]:
    """The numbers of the means whose count doubles with the batch."""
    return [
        number
        for number, (one, two) in enumerate(zip(once, twice, strict=False))
        if one.count != 0
        and math.isclose(two.count, 2 * one.count, rel_tol=1e-4)
        and two.size in (1, 2 * one.size)
    ]


def _require_foreseeable(early: list[_Seen], late: list[_Seen]) -> None:
    """The whole batch's counts are made on the last stage, before its other microbatches arrive."""
    if any(read.is_tally for read in early):
        raise cannot_cut(
            "it takes a mean over targets before its last layer, where it cannot be weighed "
            "rightly. Keep the layers' outputs, and take that mean after the last"
        )
    if any(read.is_tally and read.is_learnt for read in late):
        raise cannot_cut(
            "its loss divides by a count that comes out of its layers, and so is not known for the "
            "whole batch in time. Take the mask from the batch, and not from the model's output"
        )


@contextmanager
def training_mode(model: nn.Module, trains: bool) -> Iterator[None]:
    flags = {module: module.training for module in model.modules()}
    model.train(trains)
    try:
        yield
    finally:
        for module, flag in flags.items():
            module.training = flag


def _run(subject: Subject, batch: Batch, rows: Sequence[int]) -> tuple[Trace, list[_Seen]]:
    return traced(subject, batch.take(rows))


def traced(
    subject: Subject, inputs: Inputs, observer: CallObserver | None = None
) -> tuple[Trace, list[_Seen]]:
    """A trial run, and the means that it takes outside its layers."""
    seen: list[_Seen] = []
    needs_gradients = torch.is_grad_enabled()
    with subject.weights.trial() as stand_ins, torch.set_grad_enabled(needs_gradients):
        tracer = Tracer(subject, stand_ins, observer)

        def note(_number: int, mean: Mean) -> None:
            if tracer.is_in_layer:
                return
            count, is_tally, is_learnt = mean.count, False, False
            if isinstance(count, torch.Tensor):
                is_tally, is_learnt = not count.requires_grad, tracer.depends_on_weights(count)
                count = tracer.peek(count)
            seen.append(_Seen(count, is_tally, is_learnt, mean.size, tracer.finished_calls))

        with MeanMode(note):
            return tracer.run(inputs), seen


def _reduction_of(growth: float, has_counts: bool, subject: Subject) -> Reduction:
    tolerance = 2e-2 if subject.is_coarse() else 1e-3
    if math.isclose(growth, 1, rel_tol=tolerance):
        return "mean"
    if math.isclose(growth, 2, rel_tol=tolerance) and not has_counts:
        return "sum"
    raise ValueError(
        f"cannot tell whether the loss is a mean or a sum over samples: it is {growth:.3g} times "
        'as large when each sample comes twice. Pass reduction="mean" or reduction="sum"'
    )
