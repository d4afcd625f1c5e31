"""From what the user asks for to a choice: measured and searched, or read from a file."""

import bisect
import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from schedc.pipelining.source import Source, origin_for
from schedc.pipelining.splitting.batch import Batch, shapes_of
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.costing import CostModel, WeightCost
from schedc.pipelining.splitting.dataflow import Dataflow
from schedc.pipelining.splitting.limits import Limits
from schedc.pipelining.splitting.links import measure_host_bandwidth, measure_link
from schedc.pipelining.splitting.orders import Order, order_of, proved, verbs_in
from schedc.pipelining.splitting.padding import under_a_mask
from schedc.pipelining.splitting.profiling import measure_pieces
from schedc.pipelining.splitting.search import Search
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.survey import Survey
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.splitting.units import cannot_cut
from schedc.schedule import StrPath, prove


@dataclass
class Chooser:
    subject: Subject
    survey: Survey
    batch: Batch
    team: Team
    microbatches: int
    limits: Limits

    def read(self, path: StrPath) -> Choice:
        choice = self.team.on_first(lambda: Choice.read(path))
        schedule = proved(choice.order, choice.costs, self.limits.given)
        for what, then, now in [
            ("ranks", schedule.ranks, self.team.size),
            ("microbatches", schedule.microbatches, self.microbatches),
            ("layers", sum(choice.cut), self.survey.trace.flow.layers),
            ("parameters", choice.parameters, self._parameters()),
        ]:
            if then != now:
                raise ValueError(
                    f"{os.fspath(path)} was chosen for {then} {what}, but there are {now}: "
                    "leave out `choice` to choose again"
                )
        if self.team.device.type == "cpu" and "O" in verbs_in(choice.order):
            raise ValueError(
                f"{os.fspath(path)} offloads, which saves no memory on the CPU: leave out `choice` "
                "to choose again"
            )
        return choice

    def choose(
        self,
        cut: Sequence[int] | None,
        order: Order | None,
        optimizer_states: float,
        is_sharded: bool,
        recompute: bool,
        report: Callable[[str], None],
    ) -> Choice:
        team, flow = self.team, self.survey.trace.flow
        sizes = None if cut is None else self._sizes_of(list(cut))
        _require_places(flow, proved(order).stages if order else team.size)

        limit = self.limits.device
        may_save = limit < math.inf and order is None
        verbs = verbs_in(order or [])
        if verbs["R"] and not recompute:
            raise ValueError("the plan's schedule recomputes, which recompute=False forbids")
        may_recompute = (may_save and recompute) or verbs["R"] > 0
        example = Batch(self.batch.take(self.survey.rows))
        example = under_a_mask(example) if limit < math.inf else example
        pieces = measure_pieces(self.subject, self.survey, example, team, may_recompute, report)
        report("measuring the links")
        link = measure_link(team, int(max(piece.message for piece in pieces)))
        weights = self._weight_costs(optimizer_states, team.pipelines if is_sharded else 1)
        weights_of = self.subject.weights_by_span(flow, flow.pieces())
        model = CostModel(pieces, weights_of, weights, link)
        if may_recompute:
            model.random_state = torch.get_rng_state().nbytes if team.device.type == "cpu" else 0
        if verbs["O"] or (may_save and team.device.type == "cuda" and self.limits.host > 0):
            model.host_bandwidth = measure_host_bandwidth(team)
        search = Search(
            model, team.size, self.microbatches, limit, self.limits.host, sizes, order, report
        )
        best = team.on_first(search.run)

        assert best.order
        layers = [
            sum(call.is_layer for call in flow.calls[e.start : e.stop]) for e in flow.pieces()
        ]
        return Choice(
            [sum(layers[stage.start : stage.stop]) for stage in best.assignment.stages()],
            best.seconds,
            self._parameters(),
            shapes_of(self.batch.take(self.batch.divide(self.microbatches)[0])),
            model.costs(best.assignment),
            best.order,
        )

    def fixed_order(self, source: Source | None, cut: Sequence[int] | None) -> Order | None:
        return self.team.on_first(lambda: self._order_of(source, cut))

    def _order_of(self, source: Source | None, cut: Sequence[int] | None) -> Order | None:
        ranks = self.team.size
        if source is None:
            if cut is not None and (not cut or len(cut) % ranks):
                raise ValueError(
                    f"the cut {list(cut)} cannot give {ranks} ranks equally many stages"
                )
            return None
        chunks = len(cut) // ranks if cut and len(cut) % ranks == 0 else None
        schedule = prove(origin_for(source, None, None, None), ranks, self.microbatches, chunks)
        if cut is not None and len(cut) != schedule.stages:
            raise ValueError(f"the cut has {len(cut)} stages, but the schedule {schedule.stages}")
        return order_of(schedule, "torch-csv")

    def _sizes_of(self, cut: list[int]) -> tuple[int, ...]:
        flow = self.survey.trace.flow
        starts = [piece.start for piece in flow.pieces()]
        ends = [bisect.bisect_left(starts, span.stop) for span in flow.spans_of(cut)]
        return tuple(end - start for start, end in itertools.pairwise([0, *ends]))

    def _weight_costs(self, optimizer_states: float, shards: int) -> dict[str, WeightCost]:
        """FSDP keeps a stage's weights and gradients whole during a step, beside their shards.
        Autocast keeps a narrow copy of each trained weight, and that copy has a gradient too."""
        costs, kind = {}, self.team.device.type
        for name in self.subject.weights:
            weight = self.subject.weights[name]
            gradient = weight.nbytes if weight.requires_grad else 0
            held = (weight.nbytes + gradient * (1 + optimizer_states)) / shards
            if shards > 1:
                held += weight.nbytes + gradient
            if gradient and weight.dtype == torch.float32 and torch.is_autocast_enabled(kind):
                held += 2 * weight.numel() * torch.get_autocast_dtype(kind).itemsize
            costs[name] = WeightCost(held, gradient)
        return costs

    def _parameters(self) -> int:
        return sum(weight.numel() for weight in self.subject.weights.absent.values())


def _require_places(flow: Dataflow, stages: int) -> None:
    if len(flow.pieces()) < stages:
        cause = flow.bonds[0].reason if flow.bonds else f"it has only {flow.layers} layers"
        raise cannot_cut(
            f"{stages} stages are needed, and it makes {len(flow.pieces())} at most, since {cause}"
        )
