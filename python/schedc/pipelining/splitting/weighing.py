"""Weighs each microbatch's loss so that together they give the whole batch's."""

from collections.abc import Mapping, Sequence

import torch
import torch.distributed as dist

from schedc.pipelining.splitting.batch import Batch, Inputs, Part
from schedc.pipelining.splitting.cross_entropy import InPlaceCrossEntropyMode
from schedc.pipelining.splitting.dataflow import Outline, Value
from schedc.pipelining.splitting.means import Count, CountingMode, Mean, MeanMode
from schedc.pipelining.splitting.replay import Replay, Stop, require_present, strayed
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.trimming import Trimming


class Weighing:
    """For one step, on the last stage. A microbatch counts by its share of all replicas' rows.

    A mean over tokens divides by that share of all tokens, and not by the microbatch's own.
    """

    def __init__(
        self,
        subject: Subject,
        survey: Survey,
        batch: Batch,
        parts: list[Part],
        replicas: dist.ProcessGroup | None,
        trimming: Trimming | None = None,
    ) -> None:
        """`trimming` is needed if the parts have lengths."""
        self._subject, self._survey, self._batch = subject, survey, batch
        self._parts, self._replicas, self._trimming = parts, replicas, trimming
        #: For each microbatch, and for all: the rows, and each mean's count.
        self._counts = self._totals = torch.empty(0)

    def is_counted(self) -> bool:
        return len(self._totals) > 0

    def count(
        self, rows: int, outlines: list[Outline], values: Mapping[Value, torch.Tensor]
    ) -> None:
        """Runs the glue alone on each microbatch. `outlines` are those of one with `rows` rows."""

        # Neither function may call itself: that cycle would keep `values`, such as the logits,
        # until the garbage collector comes.
        def dry_run(part: Part, own: list[Outline]) -> torch.Tensor:
            return self._as_tensor([len(part.rows), *self._dry_run(part, own, values)])

        def counts_in(part: Part) -> torch.Tensor:
            if self._trimming and part.length:
                return dry_run(part, self._trimming.outlines_of(len(part.rows), part.length))
            if len(part.rows) != rows:  # Only this shape is known, so each row fills it by itself.
                filled = [dry_run(Part([row] * rows), outlines) for row in part.rows]
                return torch.stack(filled).sum(0) / rows
            return dry_run(part, outlines)

        self._counts = torch.stack([counts_in(part) for part in self._parts])
        self._totals = self._counts.sum(0)
        if self._replicas is not None:
            dist.all_reduce(self._totals, group=self._replicas)

    def weighed_loss(self, replay: Replay, inputs: Inputs, microbatch: int) -> torch.Tensor:
        survey, counts = self._survey, self._counts[microbatch]
        share = 1 if survey.is_sum else counts[0] / self._totals[0]

        def recount(number: int, mean: Mean) -> Count | None:
            if number not in survey.counted:
                return None
            column = 1 + survey.counted.index(number)
            own, total = self._as_tensor([mean.count])[0], self._totals[column]
            is_clamped = (counts[column] == 0) & (own <= 1)
            torch._assert_async(
                torch.isclose(own, counts[column]) | is_clamped,
                "the count of a mean in the loss could not be foreseen from the batch. Apply the "
                "mask in the loss, as with labels of -100, and not before a module with weights",
            )
            return torch.where(total == 0, own, total * share)

        if survey.counted:
            means = MeanMode(recount)
            loss = replay.run(inputs, [InPlaceCrossEntropyMode(), means], after=survey.loss_start)
            if means.taken != survey.means:
                raise _other_means()
        else:
            all_calls = len(survey.trace.flow.calls)
            loss = replay.run(inputs, [InPlaceCrossEntropyMode()], after=all_calls)
        require_present(loss, "the loss")
        return loss.reshape(()).double() * share

    def _dry_run(
        self, part: Part, outlines: list[Outline], values: Mapping[Value, torch.Tensor]
    ) -> list[Count]:
        flow, counted = self._survey.trace.flow, self._survey.counted
        counts: list[Count] = []

        def note(number: int, mean: Mean) -> None:
            if number in counted:
                counts.append(mean.count)
            if len(counts) == len(counted):
                raise Stop

        if counted:
            control = {
                value: values[value].detach().clone() for value in flow.control if value in values
            }
            span = range(self._survey.loss_start, flow.end)
            with torch.no_grad():
                Replay(self._subject, flow, span, outlines, control).run(
                    self._batch.take(*part), [CountingMode(note)], after=span.start
                )
            if len(counts) != len(counted):
                raise _other_means()
            require_present(counts, "the count of a mean")
        return counts

    def _as_tensor(self, numbers: Sequence[Count]) -> torch.Tensor:
        """Without a copy from the host, which would wait for the device."""
        zero = torch.zeros((), dtype=torch.float64, device=self._subject.device)
        return torch.stack([(zero + number).reshape(()) for number in numbers])


def _other_means() -> RuntimeError:
    return strayed("its loss takes another number of means, or of divisions")
