"""Measures a model's pieces, which are the runs of calls between the places where it can be cut.

Each runs as a real stage of the runtime, so its costs are those that a step will meet. Of pieces
that are alike, one is measured for all.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from schedc.pipelining.boundary import Annotated
from schedc.pipelining.native import peak_memory_of
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.batch import Batch, Part
from schedc.pipelining.splitting.segment import Route, Segment, Work, route_of
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.splitting.weighing import Weighing
from schedc.pipelining.stage import PipelineStage

#: Each kind is measured this many times, in turn with the others, since a machine's speed drifts.
_PASSES = 3
#: A round is a step with a whole backward and one with a split one. A kind with many pieces gets
#: this many in each pass, since its error counts that many times.
_MOST_ROUNDS = 4


class Piece(NamedTuple):
    """In seconds and bytes for one microbatch. The first seven are the keys of a costs file."""

    forward: float
    backward_input: float
    backward_weight: float
    backward: float
    activation: float
    retained: float
    message: float
    #: The forward time that a stage adds, once, if it starts with this piece.
    glue: float
    #: Memory that an action needs beyond the activations, and gives back.
    workspace: float
    #: The buffers, of which an F that has an R keeps a copy.
    buffers: float


def measure_pieces(
    subject: Subject,
    survey: Survey,
    example: Batch,
    team: Team,
    may_recompute: bool,
    report: Callable[[str], None],
) -> list[Piece]:
    """On the microbatch `example`, which has the traced one's shapes. All ranks measure at once,
    as they will compute at once, and the median counts."""
    flow = survey.trace.flow
    alike: dict[Any, list[range]] = defaultdict(list)
    for span in flow.pieces():
        kinds = [call.kind for call in flow.calls[span.start : span.stop]]
        alike[span.start == 0, span.stop == flow.end, tuple(kinds)].append(span)

    found: dict[Any, list[Piece]] = defaultdict(list)
    for number, kind in enumerate([*alike] * _PASSES):
        span, rounds = alike[kind][len(alike[kind]) // 2], min(len(alike[kind]), _MOST_ROUNDS)
        report(f"measuring {flow.name_of(span)} ({number + 1} of {_PASSES * len(alike)})")
        found[kind] += team.on_all(
            partial(_measure, subject, survey, example, span, rounds, may_recompute)
        )

    by_span = {}
    for kind, spans in alike.items():
        typical = Piece(*map(statistics.median, zip(*found[kind], strict=True)))
        for span in spans:
            sent = sum(survey.trace.values[value].nbytes for value in flow.crossing(span.stop))
            by_span[span] = typical._replace(message=sent)
    return [by_span[span] for span in flow.pieces()]


def _measure(
    subject: Subject, survey: Survey, example: Batch, span: range, rounds: int, may_recompute: bool
) -> Piece:
    flow = survey.trace.flow
    spans = [range(span.start, span.start), span] if span.start else [span]
    routes = [route_of(flow, calls) for calls in spans]
    weighing = Weighing(subject, survey, example, [Part(range(example.rows))], None)
    keywords = {
        "inputs": example.inputs,
        "work": Work(survey, routes, weighing, 0, (example.rows, 1)),
    }
    with subject.weights.trial() as stand_ins, stand_ins.lent(flow.weights_of(span)):
        weights = nn.ParameterList(subject.weights[name] for name in sorted(flow.weights_of(span)))
        segments = [Segment(subject, stage) for stage in range(len(spans))]
        segments[-1].whole = weights
        feed = [_Feed(survey, routes[0], subject.device)] if span.start else []
        schedule = _on_this_rank([*feed, *segments, _Sink(subject.device)], subject.device)

        def step() -> None:
            schedule.step(kwarg_mbs=[keywords], return_outputs=False)

        peak = peak_memory_of(subject.device, step)
        # An F that has an R holds nothing, so all that it needs on the way is workspace.
        forward = partial(schedule.eval, kwarg_mbs=[keywords], return_outputs=False)
        discarded = peak_memory_of(subject.device, forward) if may_recompute else 0
        with schedule.measure():
            for _ in range(2 * rounds):
                step()
        costs = schedule.profile()

    def cost(key: str, stage: int = -2) -> float:
        return float(costs[key][stage] if isinstance(costs[key], list) else costs[key])

    glue = min(cost("forward", -3), cost("forward")) if span.start else 0
    own = {key: cost(key) for key in Piece._fields[:-3]} | {"forward": cost("forward") - glue}
    units = nn.ModuleList(call.unit for call in flow.calls[span.start : span.stop])
    return Piece(
        **own,
        glue=glue,
        workspace=max(discarded, peak - cost("activation")),
        buffers=sum(buffer.nbytes for buffer in units.buffers()),
    )


def _on_this_rank(modules: Sequence[nn.Module], device: torch.device) -> Schedule:
    stages = [PipelineStage(module, n, len(modules), device) for n, module in enumerate(modules)]
    for stage in stages:
        stage.group, stage.group_rank, stage.group_size = None, 0, 1
    return Schedule("looped-bfs", stages, 1, lambda loss, _: loss, scale_grads=False)


class _Feed(nn.Module):
    """Stands for all that comes before a piece."""

    def __init__(self, survey: Survey, route: Route, device: torch.device) -> None:
        super().__init__()
        traced = [survey.trace.values[value] for value in route.incoming]
        self._values = [e.detach().to(device).requires_grad_(e.requires_grad) for e in traced]
        self._note = json.dumps(survey.trace.outlines[: route.span.start])

    def forward(self, **_: Any) -> Annotated:
        return Annotated([value.clone() for value in self._values], self._note)


class _Sink(nn.Module):
    """Stands for all that comes after a piece. With its weight, even a frozen one has a loss."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros((), device=device))

    def forward(self, received: Any, **_: Any) -> torch.Tensor:
        tensors: Sequence[Any] = received.tensors if isinstance(received, Annotated) else [received]
        return self.offset + sum(e.abs().sum().float() for e in tensors if e.requires_grad)
