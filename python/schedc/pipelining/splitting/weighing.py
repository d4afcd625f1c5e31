"""Weighs each microbatch's loss so that together they give the whole batch's."""

import itertools
from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist

from schedc.pipelining.splitting.batch import Batch
from schedc.pipelining.splitting.dataflow import Outline, Value
from schedc.pipelining.splitting.means import Count, CountingMode, Mean, MeanMode
from schedc.pipelining.splitting.replay import Replay, Stop, require_present
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey


class Weighing:
    """For one step, on the last stage. A microbatch counts by its share of all replicas' rows.

    A mean over tokens divides by that share of all tokens, and not by the microbatch's own.
    """

    def __init__(
        self,
        subject: Subject,
        survey: Survey,
        batch: Batch,
        parts: list[range],
        replicas: dist.ProcessGroup | None,
    ) -> None:
        self._subject, self._survey, self._batch = subject, survey, batch
        self._parts, self._replicas = parts, replicas
        #: For each microbatch, and for all: the rows, each mean's count, and the microbatches.
        self._counts = self._totals = torch.empty(0)

    def is_counted(self) -> bool:
        return len(self._totals) > 0

    def count(
        self, rows: int, outlines: list[Outline], values: Mapping[Value, torch.Tensor]
    ) -> None:
        """Runs the glue alone on each microbatch. `outlines` are those of one with `rows` rows."""

        def counts_in(part: Sequence[int]) -> torch.Tensor:
            if len(part) != rows:  # Only this shape is known, so each row fills it by itself.
                return torch.stack([counts_in([row] * rows) for row in part]).sum(0) / rows
            return self._as_tensor([rows, *self._dry_run(part, outlines, values)])

        counts = torch.stack([counts_in(part) for part in self._parts])
        self._counts = torch.nn.functional.pad(counts, (0, 1), value=1)
        self._totals = self._counts.sum(0)
        if self._replicas is not None:
            dist.all_reduce(self._totals, group=self._replicas)
            torch._assert_async(
                self._totals[-1] == len(self._parts) * self._replicas.size(),
                "a batch with fewer rows than microbatches must have as many on every replica",
            )

    def share_of(self, microbatch: int) -> Count:
        return 1 if self._survey.is_sum else self._counts[microbatch, 0] / self._totals[0]

    def mode_for(self, microbatch: int) -> MeanMode | None:
        counted, numbers = self._survey.counted, itertools.count()

        def recount(mean: Mean) -> Count | None:
            if (number := next(numbers)) not in counted:
                return None
            column = 1 + counted.index(number)
            own, foreseen = self._as_tensor([mean.count])[0], self._counts[microbatch, column]
            is_clamped = (foreseen == 0) & (own <= 1)
            torch._assert_async(
                torch.isclose(own, foreseen) | is_clamped,
                "the count of a mean in the loss could not be foreseen from the batch. Apply the "
                "mask in the loss, as with labels of -100, and not before a module with weights",
            )
            total = self._totals[column]
            return torch.where(total == 0, own, total * self.share_of(microbatch))

        return MeanMode(recount) if counted else None

    def _dry_run(
        self, rows: Sequence[int], outlines: list[Outline], values: Mapping[Value, torch.Tensor]
    ) -> list[Count]:
        flow, counted, numbers = self._survey.trace.flow, self._survey.counted, itertools.count()
        counts: list[Count] = []

        def note(mean: Mean) -> None:
            if next(numbers) in counted:
                counts.append(mean.count)
            if len(counts) == len(counted):
                raise Stop

        if counted:
            control = {
                each: values[each].detach().clone() for each in flow.control if each in values
            }
            span = range(self._survey.loss_start, flow.end)
            with torch.no_grad():
                Replay(self._subject, flow, span, outlines, control).run(
                    self._batch.take(rows), CountingMode(note)
                )
            require_present(counts, "the count of a mean")
        return counts

    def _as_tensor(self, numbers: Sequence[Count]) -> torch.Tensor:
        """Without a copy from the host, which would wait for the device."""
        zero = torch.zeros((), dtype=torch.float64, device=self._subject.device)
        return torch.stack([(zero + each).reshape(()) for each in numbers])
