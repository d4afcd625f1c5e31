"""Runs the steps of a split model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from schedc.errors import Error
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.batch import Batch, shapes_of
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.orders import proved, shortened
from schedc.pipelining.splitting.segment import Route, Work, route_of
from schedc.pipelining.splitting.stages import Share
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey, Surveys
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.splitting.units import cannot_cut
from schedc.pipelining.splitting.weighing import Weighing


class _Path(NamedTuple):
    """One way through the model's forward."""

    survey: Survey
    routes: list[Route]


class Stepper:
    def __init__(
        self,
        subject: Subject,
        surveys: Surveys,
        share: Share,
        choice: Choice,
        team: Team,
        has_limit: bool,
    ) -> None:
        self._subject, self._surveys, self._share = subject, surveys, share
        self._choice, self._team, self._has_limit = choice, team, has_limit
        self._microbatches = choice.schedule.microbatches
        self._absent = {k: v for k, v in subject.weights.absent.items() if k not in share.weights}
        self._path: _Path | None = None
        self.connect()

    def connect(self) -> None:
        """For the weights that are trained now."""
        self._stages = self._share.make_stages()
        self._trained = self._trained_now()
        self._schedules: dict[int, Schedule] = {}
        self.schedule = self._schedule_for(self._microbatches)

    def run(self, inputs: Mapping[str, Any], trains: bool) -> torch.Tensor:
        team, batch = self._team, Batch(inputs)
        label = f"a batch with the checksum {batch.checksum():08x}"
        batch.move_to(team.device)
        survey, routes = self._path_for(batch)
        fewest_rows = batch.agree_with(team.replicas, team.device) if team.replicas else batch.rows
        parts = batch.divide(min(self._microbatches, fewest_rows))
        microbatches = [batch.take(rows) for rows in parts]
        self._check(microbatches[0])
        weighing = Weighing(self._subject, survey, batch, parts, team.replicas)
        keywords = [
            {"inputs": microbatch, "work": Work(survey, routes, weighing, index, len(parts[index]))}
            for index, microbatch in enumerate(microbatches)
        ]

        # The runtime takes the mean over microbatches, so that it covers gradients that bypass the
        # loss, and over replicas. The losses are weighed already, so they make up for both.
        schedule = self._schedule_for(len(parts))
        schedule.scale_grads = not survey.is_sum
        seed = team.pipelines * (len(parts) if schedule.scale_grads else 1)
        total = torch.zeros(1, dtype=torch.float64, device=team.device)

        def take_loss(loss: torch.Tensor, _: None) -> torch.Tensor:
            total.add_(loss.detach())
            return loss * seed

        schedule._loss_fn, schedule._label = take_loss, label
        with self._subject.weights.replaced(self._absent):
            run = schedule.step if trains else schedule.eval
            run(kwarg_mbs=keywords, target_mbs=[None] * len(parts), return_outputs=False)
        schedule._connected().sum_over_ranks(total)
        if team.replicas:
            torch.distributed.all_reduce(total, group=team.replicas)
        return total.reshape(survey.trace.loss.shape).to(survey.trace.loss.dtype)

    def _schedule_for(self, count: int) -> Schedule:
        """A batch with fewer rows than microbatches, such as an epoch's last, has fewer of them."""
        if count not in self._schedules:
            order = self._choice.order
            order = order if count == self._microbatches else shortened(order, count)
            self._schedules[count] = Schedule(
                proved(order, self._choice.costs), self._stages, count
            )
        return self._schedules[count]

    def _path_for(self, batch: Batch) -> _Path:
        survey = self._surveys.of(batch)
        if self._path is None or self._path.survey is not survey:
            flow = survey.trace.flow
            spans = flow.spans_of(self._choice.cut)
            for span, held in zip(spans, self._share.weights_of, strict=True):
                if others := flow.weights_of(span) - held:
                    raise cannot_cut(
                        f"on this batch it uses {min(others)} in a stage that had no use for it "
                        "on the example batch. Split it with an example like this one"
                    )
            for schedule in self._schedules.values():
                schedule.forget_shapes()
            self._path = _Path(survey, [route_of(flow, span) for span in spans])
        return self._path

    def _check(self, microbatch: dict[str, Any]) -> None:
        if self._trained_now() != self._trained:
            raise RuntimeError("weights were frozen or unfrozen: call refresh() on all ranks")
        for name, shape in shapes_of(microbatch).items() if self._has_limit else ():
            measured = self._choice.shapes.get(name, shape)
            if math.prod(shape) > math.prod(measured):
                raise Error(
                    "memory",
                    f"a microbatch's {name} is {shape}, but the memory limit was proved for "
                    f"{measured}: give split() the largest batch as its example",
                )

    def _trained_now(self) -> set[str]:
        return {name for name in self._share.weights if self._subject.weights[name].requires_grad}
