"""What `split` does beforehand for samples of unequal length: it checks that their padding can be
trimmed, and has the runtime learn what each length costs."""

import contextlib
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from schedc.errors import Error
from schedc.pipelining.splitting.batch import Batch, Part
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.dividing import Divider, Finding
from schedc.pipelining.splitting.orders import one_at_a_time, proved, verbs_in
from schedc.pipelining.splitting.padding import MASK, Padding
from schedc.pipelining.splitting.probing import obstacle_in_gradients
from schedc.pipelining.splitting.stepping import Stepper
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey, Surveys, training_mode
from schedc.pipelining.splitting.team import Team

#: One to allocate, one with whole backwards, and one with split ones.
_LEARNING_STEPS = 3
#: The lengths that are measured reach down to this share of the example's.
_SHORTEST_SHARE = 1 / 16


@dataclass
class UnequalLengths:
    """All ranks call each method, in this order."""

    subject: Subject
    divider: Divider
    team: Team
    _padding: Padding | None = None
    #: For the model as it is, and then in training mode if it is not.
    _findings: list[tuple[Survey, Finding]] = field(default_factory=list)

    def check_forwards(self, surveys: Surveys, example: Batch) -> None:
        """Does nothing unless the example shows that batches are padded."""
        padding = self.divider.padding_of(example)
        is_padded = padding is not None and (MASK in padding.markers or padding.is_present())
        has_padding, shows_it = zip(
            *self.team.on_all(lambda: (padding is not None, is_padded)), strict=True
        )
        if not all(has_padding) or not any(shows_it):
            return
        self._padding = padding
        for index in range(1 if self.subject.model.training else 2):
            with self._mode(index):
                if index > 0 and not all(self.team.on_all(partial(_traces, surveys, example))):
                    break
                survey = surveys.of(example)
                self.divider.check(survey, padding)
            self._findings.append((survey, self.divider.finding_for(survey, example)))

    def check_gradients(self, stepper: Stepper, weights: dict[str, torch.Tensor]) -> None:
        """It takes the gradients of `weights`, which are this rank's."""
        for index, (survey, finding) in enumerate(self._findings):
            if not finding.trimming or not self._padding:
                continue
            with self._mode(index):
                own = obstacle_in_gradients(
                    self.subject, stepper, weights, survey, self._padding, finding.trimming
                )
            obstacle = next(filter(None, self.team.on_all(partial(str, own or ""))), None)
            finding.trains = obstacle is None
            if obstacle:
                finding.trimming, finding.obstacle = None, obstacle

    def learn(self, stepper: Stepper, choice: Choice, memory_limit: float) -> dict[str, Any]:
        """The cost model, from steps on single rows of several lengths. Empty if none is needed."""
        finding = self._findings[0][1] if self._findings else Finding()
        if not self._padding or not finding.trimming or stepper.microbatches == 1:
            return {}
        longest, count = self._padding.width, stepper.microbatches
        lengths = [
            max(
                round(longest * _SHORTEST_SHARE ** (index / (count - 1))), finding.trimming.shortest
            )
            for index in range(count)
        ]
        # Each row keeps one place of padding, since attention under a mask takes more memory.
        probe = self._padding.probe([length - 1 for length in lengths])
        assert probe
        parts = [Part([row], length) for row, length in enumerate(lengths)]
        schedule = stepper.tuned_schedule(
            learning_steps=_LEARNING_STEPS, whole_backward=not _can_split(choice, memory_limit)
        )
        steps = refusals = 0
        while steps < _LEARNING_STEPS and refusals < count:
            try:
                stepper.run_trial(probe, parts, schedule, finding.trimming)
                steps += 1
            except Error as error:
                if error.code != "memory":
                    raise
                # The learnt bound errs high, so it may refuse the longest rows. The first step,
                # which is never refused, has measured those.
                parts, refusals = [*parts[1:], parts[-1]], refusals + 1
        return schedule.cost_model()

    def is_trimmed(self) -> bool:
        return bool(self._findings) and self._findings[-1][1].trains

    def summary(self, choice: Choice) -> str | None:
        if not self._findings:
            return None
        if not self.is_trimmed():
            return f"the padding is kept, since {self._findings[-1][1].obstacle}"
        tuned = ", and each step is tuned for its lengths" if choice.cost_model else ""
        return f"padding at the end of a row is trimmed{tuned}"

    def _mode(self, index: int) -> contextlib.AbstractContextManager[None]:
        return training_mode(self.subject.model, True) if index else contextlib.nullcontext()


def _traces(surveys: Surveys, example: Batch) -> bool:
    """A model that cannot be cut in training mode is told so if it ever steps in that mode."""
    try:
        surveys.of(example)
    except (Error, ValueError):
        return False
    return True


def _can_split(choice: Choice, memory_limit: float) -> bool:
    """Whether the runtime's first step fits with split backwards."""
    recipe = "RIW" if "R" in verbs_in(choice.order) else "IW"
    order = one_at_a_time(choice.schedule.rank_of_stage, choice.schedule.microbatches, recipe)
    return max(proved(order, choice.costs).simulate().peak_memory) <= memory_limit
