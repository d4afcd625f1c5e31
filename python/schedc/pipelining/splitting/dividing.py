"""Decides how each batch becomes microbatches: evenly, or by cost with its padding trimmed."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from schedc.pipelining.splitting.batch import Batch, Part, shapes_of
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.grouping import TimeCurve, group_by_cost
from schedc.pipelining.splitting.padding import Padding
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.splitting.trimming import Trimming, Untrimmable, check_forward


@dataclass
class Finding:
    """What is known about the padding of one kind of batch."""

    #: For the widest batch that has passed.
    trimming: Trimming | None = None
    #: Why a batch has not. None is checked after that.
    obstacle: str | None = None
    #: Its gradients have passed too, so that training steps may be trimmed.
    trains: bool = False


class Division(NamedTuple):
    parts: list[Part]
    #: Set if the parts are trimmed.
    trimming: Trimming | None = None
    #: Why the memory limit does not cover it.
    excess: str | None = None
    #: It is whole only because no batch as wide has been checked.
    wants_check: bool = False


class Divider:
    def __init__(self, subject: Subject, team: Team, trims: bool) -> None:
        self._subject, self._team, self._trims = subject, team, trims
        self._findings: dict[Any, Finding] = {}
        #: Whether a step may check a wider batch than the example, or another kind.
        self.checks_later = False

    def padding_of(self, batch: Batch) -> Padding | None:
        return Padding.of(batch) if self._trims else None

    def finding_for(self, survey: Survey, batch: Batch) -> Finding:
        return self._findings.setdefault((id(survey), batch.integers()), Finding())

    def check(self, survey: Survey | None, padding: Padding | None) -> None:
        """All ranks call it, and agree. A replica with nothing to check passes None."""
        found: list[Trimming] = []

        def obstacle() -> str | None:
            try:
                if survey and padding:
                    found.append(check_forward(self._subject, survey, padding))
            except Untrimmable as reason:
                return str(reason)
            return None

        first = next(filter(None, self._team.on_all(obstacle)), None)
        if survey and padding:
            finding = self.finding_for(survey, padding.batch)
            finding.obstacle = first
            finding.trimming = finding.trimming if first else found[0]

    def divide(
        self,
        batch: Batch,
        padding: Padding | None,
        survey: Survey,
        count: int,
        trains: bool,
        choice: Choice,
        has_limit: bool,
    ) -> Division:
        """`choice` has the costs, and the shapes that a limit was proved for."""
        even = [Part(rows) for rows in batch.divide(count)]
        whole = Division(even, excess=_excess(batch, even[0], choice) if has_limit else None)
        if padding is None or not padding.is_present():
            return whole
        finding = self.finding_for(survey, batch)
        if trains and not finding.trains:
            return whole
        if finding.trimming is None or padding.width > finding.trimming.longest:
            return whole._replace(wants_check=self.checks_later and not finding.obstacle)

        most_tokens = len(even[0].rows) * padding.width
        if has_limit and (shape := choice.shapes.get(padding.markers[0])):
            most_tokens = min(most_tokens, math.prod(shape))
        shortest = min(finding.trimming.shortest, padding.width)
        lengths = [max(length, shortest) for length in padding.lengths]
        curve = TimeCurve.of(choice.cost_model)
        parts = group_by_cost(lengths, count, curve, self._team.size, most_tokens)
        if parts is None:
            return whole
        # Replicas run one program, which suits them best if their dearest microbatches coincide.
        if not self._team.replicas:
            parts.sort(key=lambda part: part.rows[0])
        return Division(parts, finding.trimming)


def _excess(batch: Batch, largest: Part, choice: Choice) -> str | None:
    for name, shape in shapes_of(batch.take(*largest)).items():
        measured = choice.shapes.get(name, shape)
        if math.prod(shape) > math.prod(measured):
            return (
                f"a microbatch's {name} is {shape}, but the memory limit was proved for "
                f"{measured}: give split() the largest batch as its example"
            )
    return None
