"""Runs the steps of a split model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from schedc.errors import Error
from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.batch import Batch, Part
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.dividing import Divider
from schedc.pipelining.splitting.limits import Limits
from schedc.pipelining.splitting.orders import proved, shortened
from schedc.pipelining.splitting.replay import Observer
from schedc.pipelining.splitting.segment import Route, Work, route_of
from schedc.pipelining.splitting.stages import Share
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey, Surveys
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.splitting.trimming import Trimming
from schedc.pipelining.splitting.units import cannot_cut
from schedc.pipelining.splitting.weighing import Weighing
from schedc.pipelining.step_tuning import StepTuning


class _Path(NamedTuple):
    """One way through the model's forward."""

    survey: Survey
    routes: list[Route]


class Stepper:
    def __init__(
        self,
        subject: Subject,
        surveys: Surveys,
        divider: Divider,
        share: Share,
        choice: Choice,
        team: Team,
        limits: Limits,
    ) -> None:
        self._subject, self._surveys, self._divider, self._share = subject, surveys, divider, share
        self._choice, self._team, self._limits = choice, team, limits
        self.microbatches = choice.schedule.microbatches
        self._absent = {k: v for k, v in subject.weights.absent.items() if k not in share.weights}
        self._path: _Path | None = None
        self.connect()

    def connect(self) -> None:
        """For the weights that are trained now."""
        self._stages = self._share.make_stages()
        self._trained = self._trained_now()
        self.adopt(self._choice)

    def adopt(self, choice: Choice) -> None:
        """Takes on the cost model of a choice that is otherwise the same."""
        self._choice = choice
        if choice.cost_model:
            self.schedule = self.tuned_schedule(cost_model=choice.cost_model)
        else:
            self.schedule = Schedule(choice.schedule, self._stages, self.microbatches)
        self._schedules = {self.microbatches: self.schedule}

    def tuned_schedule(self, **options: Any) -> Schedule:
        """`options` are those of StepTuning."""
        tuning = StepTuning(
            host_memory_limit=self._limits.host,
            size_of=lambda inputs, work: work.size,
            coupled=[self._team.replicas] if self._team.replicas else [],
            **options,
        )
        return Schedule(
            self._choice.schedule,
            self._stages,
            self.microbatches,
            memory_limit=self._limits.device,
            tune_steps=tuning,
        )

    def run(self, inputs: Mapping[str, Any], trains: bool) -> torch.Tensor:
        team, batch = self._team, Batch(inputs)
        padding = self._divider.padding_of(batch)  # On the host, this waits for no device.
        checksum = batch.checksum(padding.lengths if padding else [])
        batch.move_to(team.device)
        path = self._path_for(batch)
        fewest_rows = batch.agree_with(team.replicas, team.device) if team.replicas else batch.rows
        if self._trained_now() != self._trained:
            raise RuntimeError("weights were frozen or unfrozen: call refresh() on all ranks")
        count, has_limit = min(self.microbatches, fewest_rows), self._limits.given < math.inf
        division = self._divider.divide(
            batch, padding, path.survey, count, trains, self._choice, has_limit
        )
        is_too_large, is_trimmed, has_no_length, wants_check = self._on_any_replica(
            division.excess, division.trimming, not padding, division.wants_check
        )
        if is_too_large:
            raise Error("memory", division.excess or "another replica's batch is too large")

        schedule = self._schedule_for(count)
        schedule._label = f"a batch with the checksum {checksum:08x}"
        width = padding.width if padding else 1

        def step(is_tuned: bool) -> torch.Tensor:
            schedule._skips_tuning = not is_tuned
            return self._step(schedule, batch, division.parts, trains, width, division.trimming)

        try:
            loss = step(is_trimmed and not has_no_length)
        except Error as error:
            if error.code != "memory" or schedule._skips_tuning:
                raise
            # The learnt bound errs high. The chosen order was proved for microbatches this large.
            loss = step(is_tuned=False)
        if wants_check:  # Only the step has shown that all ranks have this batch, and so will come.
            self._divider.check(path.survey, padding if division.wants_check else None)
        return loss

    def run_trial(
        self,
        batch: Batch,
        parts: list[Part],
        schedule: Schedule | None = None,
        trimming: Trimming | None = None,
        observer: Observer | None = None,
    ) -> None:
        """A training step on just these microbatches. All replicas pass equally many."""
        batch = Batch(batch.inputs)
        if self._team.replicas:
            batch.agree_with(self._team.replicas, self._team.device)
        if schedule is None:
            schedule = self._schedule_for(len(parts))
            schedule._skips_tuning = True
        self._step(schedule, batch, parts, True, 1, trimming, observer)

    def _step(
        self,
        schedule: Schedule,
        batch: Batch,
        parts: list[Part],
        trains: bool,
        width: int,
        trimming: Trimming | None,
        observer: Observer | None = None,
    ) -> torch.Tensor:
        """`width` is the length of the parts that are not trimmed."""
        team, (survey, routes) = self._team, self._path_for(batch)
        weighing = Weighing(self._subject, survey, batch, parts, team.replicas, trimming)
        keywords = []
        for index, part in enumerate(parts):
            size = len(part.rows), part.length or width
            work = Work(survey, routes, weighing, index, size, observer)
            keywords.append({"inputs": batch.take(*part), "work": work})

        # The runtime takes the mean over microbatches, so that it covers gradients that bypass the
        # loss, and over replicas. The losses are weighed already, so they make up for both.
        schedule.scale_grads = not survey.is_sum
        seed = team.pipelines * (len(parts) if schedule.scale_grads else 1)
        total = torch.zeros(1, dtype=torch.float64, device=team.device)

        def take_loss(loss: torch.Tensor, _: None) -> torch.Tensor:
            if not self._stages[-1].is_recomputing:
                total.add_(loss.detach())
            return loss * seed

        schedule._loss_fn = take_loss
        with self._subject.weights.replaced(self._absent):
            run = schedule.step if trains else schedule.eval
            run(kwarg_mbs=keywords, target_mbs=[None] * len(parts), return_outputs=False)
        schedule._connected().sum_over_ranks(total)
        if team.replicas:
            dist.all_reduce(total, group=team.replicas)
        return total.reshape(survey.trace.loss.shape).to(survey.trace.loss.dtype)

    def _on_any_replica(self, *conditions: object) -> list[bool]:
        flags = [bool(condition) for condition in conditions]
        if not self._team.replicas:
            return flags
        return self.schedule._connected().any_replica(self._team.replicas, flags)

    def _schedule_for(self, count: int) -> Schedule:
        """A batch with fewer rows than microbatches, such as an epoch's last, has fewer of them."""
        if count not in self._schedules:
            order = shortened(self._choice.order, count)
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

    def _trained_now(self) -> set[str]:
        return {name for name in self._share.weights if self._subject.weights[name].requires_grad}
