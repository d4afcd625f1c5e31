"""A stage of a split model."""

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from schedc.pipelining.boundary import Annotated
from schedc.pipelining.splitting.batch import Inputs
from schedc.pipelining.splitting.dataflow import Dataflow, Outline, Value
from schedc.pipelining.splitting.replay import Observer, Replay
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.weighing import Weighing


class Route(NamedTuple):
    """A stage's calls, and the values that it receives and sends."""

    span: range
    incoming: list[Value]
    outgoing: list[Value]


@dataclass(frozen=True)
class Work:
    """One microbatch of one step."""

    survey: Survey
    #: By stage.
    routes: list[Route]
    weighing: Weighing
    microbatch: int
    #: Its rows and its length.
    size: tuple[int, int]
    observer: Observer | None = None


def route_of(flow: Dataflow, span: range) -> Route:
    return Route(span, flow.crossing(span.start), flow.crossing(span.stop))


class Segment(nn.Module):
    """With its values, it sends the outlines of all calls so far, from which later stages make
    absent tensors."""

    def __init__(self, subject: Subject, stage: int, units: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        #: The runtime finds the stage's weights, and their wrappers, in these two.
        self.units = nn.ModuleList(units)
        self.whole: nn.Module = nn.ParameterList()
        self._subject, self._stage = subject, stage

    def forward(
        self, received: Annotated | None = None, *, inputs: Inputs, work: Work
    ) -> Annotated | torch.Tensor:
        """The last stage returns the microbatch's part of the whole batch's loss."""
        flow, route = work.survey.trace.flow, work.routes[self._stage]
        outlines = _parse(received.note) if received else []
        values = dict(zip(route.incoming, received.tensors if received else [], strict=True))
        if route.span.stop == flow.end:
            return self._loss(route.span.start, outlines, values, inputs, work)
        replay = Replay(
            self._subject, flow, route.span, outlines, values, route.outgoing, work.observer
        )
        replay.run(inputs)
        return Annotated(
            [replay.kept[value] for value in route.outgoing], json.dumps(replay.outlines)
        )

    def _loss(
        self,
        start: int,
        outlines: list[Outline],
        values: dict[Value, torch.Tensor],
        inputs: Inputs,
        work: Work,
    ) -> torch.Tensor:
        flow, weighing = work.survey.trace.flow, work.weighing
        if not weighing.is_counted():
            # Counting needs the shapes of all calls, so the step's first microbatch pauses for it.
            if start < (pause := work.survey.loss_start):
                replay = Replay(
                    self._subject,
                    flow,
                    range(start, pause),
                    outlines,
                    values,
                    flow.crossing(pause),
                    work.observer,
                )
                replay.run(inputs)
                start, outlines, values = pause, replay.outlines, replay.kept
            weighing.count(work.size[0], outlines, values)
        replay = Replay(
            self._subject, flow, range(start, flow.end), outlines, values, (), work.observer
        )
        return weighing.weighed_loss(replay, inputs, work.microbatch)


@functools.lru_cache(maxsize=64)
def _parse(note: str) -> list[Outline]:
    return list(json.loads(note))
