"""Finds out, by traces of its forward, whether a model's padding can be left out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import keystr, tree_flatten_with_path

from schedc.pipelining.splitting.absent import Absent
from schedc.pipelining.splitting.batch import Batch, Part
from schedc.pipelining.splitting.dataflow import Outline
from schedc.pipelining.splitting.padding import Padding
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey, traced
from schedc.pipelining.splitting.tracing import Trace, Tracer

#: The lengths to trim to in a trial. They are odd, to upset a model that takes its input in blocks.
_SHORT_LENGTHS = (7, 5, 3)
#: How far a tensor may move by rounding, relative to its norm: in 32 bits, and in fewer.
FINE, COARSE = 1e-4, 5e-2
#: The same in fewer bits for one that no weight goes into, such as the positions' angles.
_COARSE_WITHOUT_WEIGHTS = 2e-3


class Untrimmable(Exception):
    """Its text continues the words "the padding is kept, since"."""


class _Dimension(NamedTuple):
    """Its size in a row of the checked width, and its powers of the rows and of the length."""

    size: int
    row_power: int
    length_power: int


@dataclass(frozen=True)
class Trimming:
    """The lengths to which one kind of batch has been found to trim."""

    shortest: int
    longest: int
    #: Those of all calls, with a `_Dimension` in the place of each size.
    _outlines: list[Outline]

    def outlines_of(self, rows: int, length: int) -> list[Outline]:
        def resized(leaf: Any) -> Any:
            if not isinstance(leaf, list):
                return leaf
            return [leaf[0], [n * rows**a * length**b // self.longest**b for n, a, b in leaf[1]]]

        return [[[resized(leaf) for leaf in result] for result in call] for call in self._outlines]


def check_forward(subject: Subject, survey: Survey, padding: Padding) -> Trimming:
    """Traces one row that is nearly all padding, and then two copies of it trimmed. Raises
    Untrimmable unless they have the same loss, the same counts in their means, and the same tensors
    into and out of each unit."""
    lengths = [n for n in _SHORT_LENGTHS if n + 1 < max(padding.lengths) and 2 * n != padding.width]
    probe = padding.probe(lengths[:1]) if lengths else None
    if probe is None:
        raise Untrimmable("no row of the batch is long enough to test that")
    if survey.trace.flow.control:
        raise Untrimmable("the model's path depends on what its layers give")
    short = lengths[0]
    padded = _observe(subject, survey, probe, Part([0], padding.width), short)
    trimmed = _observe(subject, survey, probe, Part([0, 0], short), short)

    tolerance = COARSE if subject.is_coarse() else FINE
    for (call, path), (one, has_weights) in padded.starts.items():
        two = trimmed.starts[call, path][0] if (call, path) in trimmed.starts else one
        bound = tolerance if has_weights else min(tolerance, _COARSE_WITHOUT_WEIGHTS)
        if one.shape == two.shape and not (one - two).norm() <= bound * one.norm():
            raise Untrimmable(f"{survey.trace.flow.calls[call].name} depends on it")
    expected = float(padded.trace.loss) * (2 if survey.is_sum else 1)
    if not math.isfinite(expected) or expected == 0:
        raise Untrimmable(f"the loss of a short row is {expected}")
    if not math.isclose(float(trimmed.trace.loss), expected, rel_tol=tolerance):
        raise Untrimmable("the loss depends on it")
    if len(padded.counts) != len(trimmed.counts) or not all(
        math.isnan(one) or math.isclose(two, one, rel_tol=tolerance) or two == 2 * one
        for one, two in zip(padded.counts, trimmed.counts, strict=True)
    ):
        raise Untrimmable("the loss takes a mean that counts it")
    outlines = _general(padded.trace.outlines, trimmed.trace.outlines, padding.width, short)
    return Trimming(short, padding.width, outlines)


class _Observation(NamedTuple):
    trace: Trace
    #: Of the means outside the layers, other than those that a weight goes into.
    counts: list[float]
    #: By call and place among its arguments and results, for each tensor that runs along the
    #: sequence: its first positions, and whether a weight goes into it.
    starts: dict[tuple[int, str], tuple[torch.Tensor, bool]]


def _observe(subject: Subject, survey: Survey, probe: Batch, part: Part, kept: int) -> _Observation:
    starts = {}

    def keep_starts(tracer: Tracer, tensors: Any) -> None:
        for path, leaf in tree_flatten_with_path(tensors)[0]:
            is_present = isinstance(leaf, torch.Tensor) and not isinstance(leaf, Absent)
            if is_present and leaf.is_floating_point() and leaf.shape[1:2] == (part.length,):
                start = leaf[0, :kept].detach().to("cpu", torch.float64, copy=True)
                starts[len(tracer.calls) - 1, keystr(path)] = start, tracer.depends_on_weights(leaf)

    try:
        with torch.no_grad(), without_dropout(survey):
            trace, seen = traced(subject, probe.take(*part), keep_starts)
    except Exception as error:  # The model's own code may raise anything.
        cause = str(error).partition("\n")[0]
        raise Untrimmable(f"the model fails on a short row: {cause}") from None
    trees = [[call.trees for call in flow.calls] for flow in (trace.flow, survey.trace.flow)]
    if trace.flow.signature() != survey.trace.flow.signature() or trees[0] != trees[1]:
        raise Untrimmable("the model takes another path on a short row")
    return _Observation(trace, [mean.count for mean in seen if not mean.is_learnt], starts)


def _general(padded: list[Outline], trimmed: list[Outline], width: int, short: int) -> Any:
    """From the outlines of one row of `width`, and of two rows of `short`."""

    def dimension(one: int, two: int) -> _Dimension:
        for a, b in [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]:
            if one * 2**a * short**b == two * width**b:
                return _Dimension(one, a, b)
        raise Untrimmable("the shapes between the layers do not follow the length")

    def leaf(one: Any, two: Any) -> Any:
        if isinstance(one, list) and isinstance(two, list) and len(one[1]) == len(two[1]):
            return [one[0], list(map(dimension, one[1], two[1]))]
        if one != two:
            raise Untrimmable("a layer returns something that changes with the length")
        return one

    return [
        [list(map(leaf, *results)) for results in zip(*calls, strict=True)]
        for calls in zip(padded, trimmed, strict=True)
    ]


@contextmanager
def without_dropout(survey: Survey) -> Iterator[None]:
    """Runs of different shapes draw different numbers, so they could not be compared. `eval()`
    would not do, since it also turns off the terms that only training has."""
    with _NoDropout() if survey.trace.flow.is_random else nullcontext():
        yield


class _NoDropout(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.dropout:
            kwargs = {**kwargs, "training": False}
        elif "dropout_p" in kwargs:
            kwargs = {**kwargs, "dropout_p": 0.0}
        return function(*args, **kwargs)
