"""The costs of a cut, from those of its pieces."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from schedc.pipelining.splitting.links import Link
from schedc.pipelining.splitting.profiling import Piece

#: A tied weight's gradient goes there and back, and is added and copied on the way.
_TRIPS_OF_A_TIE = 3


class WeightCost(NamedTuple):
    #: With its gradient and its optimizer's state.
    held_bytes: float
    gradient_bytes: float


class Assignment(NamedTuple):
    """For each stage: its number of pieces, and its rank."""

    sizes: tuple[int, ...]
    rank_of_stage: tuple[int, ...]

    def stages(self) -> list[range]:
        ends = list(itertools.accumulate(self.sizes))
        return [range(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]


@dataclass
class CostModel:
    pieces: Sequence[Piece]
    #: The names of each piece's weights.
    weights_of: Sequence[set[str]]
    weights: Mapping[str, WeightCost]
    link: Link
    #: The bytes of random state that an F keeps for its R. None if nothing may be recomputed.
    random_state: int | None = None
    #: None if nothing may be offloaded.
    host_bandwidth: float | None = None

    def costs(self, assignment: Assignment) -> dict[str, Any]:
        """As a costs file has them. A rank's static memory is put down to its first stage."""
        stages = [self.pieces[span.start : span.stop] for span in assignment.stages()]
        keys = ("backward_input", "backward_weight", "backward", "activation", "retained")
        costs: dict[str, Any] = {
            key: [sum(getattr(piece, key) for piece in stage) for stage in stages] for key in keys
        }
        costs["forward"] = [stage[0].glue + sum(e.forward for e in stage) for stage in stages]
        costs["message"] = [stage[-1].message for stage in stages]
        # The first stage owes nobody a gradient, so its W is all of its backward.
        costs["backward_input"][0], costs["backward_weight"][0] = 0, costs["backward"][0]
        costs["retained"][0] = costs["activation"][0]

        costs["static"] = [0.0] * len(stages)
        for rank, own in self._pieces_by_rank(assignment).items():
            held = sum(self.weights[name].held_bytes for name in self._weights_in(own))
            workspace = max(self.pieces[piece].workspace for piece in own)
            costs["static"][assignment.rank_of_stage.index(rank)] = held + workspace
        costs["latency"] = self.link.latency
        if self.link.bandwidth:
            costs["bandwidth"] = self.link.bandwidth
        if self.random_state is not None:
            kept = [self.random_state + own for own in self._kept_for_recomputing(assignment)]
            costs["checkpoint"] = list(map(min, kept, costs["activation"]))
        if self.host_bandwidth:
            costs["host_bandwidth"] = self.host_bandwidth
        return costs

    def tie_seconds(self, assignment: Assignment) -> float:
        """For summing the gradients of weights that several ranks hold, after the last action."""
        held = [self._weights_in(own) for own in self._pieces_by_rank(assignment).values()]
        copies = sum(self.weights[name].gradient_bytes for names in held for name in names)
        copies -= sum(self.weights[name].gradient_bytes for name in set().union(*held))
        return _TRIPS_OF_A_TIE * copies / self.link.bandwidth if self.link.bandwidth else 0

    def busiest(self, assignment: Assignment) -> float:
        """The most seconds that a rank spends on one microbatch."""
        return max(
            sum(self.seconds_of(piece) for piece in own)
            for own in self._pieces_by_rank(assignment).values()
        )

    def seconds_of(self, piece: int) -> float:
        cost = self.pieces[piece]
        return cost.forward + min(cost.backward, cost.backward_input + cost.backward_weight)

    def _kept_for_recomputing(self, assignment: Assignment) -> Iterator[float]:
        """By each stage: its inputs, its buffers, and outputs that wait on its own rank."""
        ranks = assignment.rank_of_stage
        for stage, span in enumerate(assignment.stages()):
            inputs = self.pieces[span.start - 1].message if stage > 0 else 0
            stays = ranks[stage : stage + 2] == (ranks[stage],) * 2
            outputs = self.pieces[span.stop - 1].message if stays else 0
            yield inputs + outputs + sum(self.pieces[piece].buffers for piece in span)

    def _weights_in(self, pieces: list[int]) -> set[str]:
        return set().union(*(self.weights_of[piece] for piece in pieces))

    @staticmethod
    def _pieces_by_rank(assignment: Assignment) -> dict[int, list[int]]:
        found: dict[int, list[int]] = defaultdict(list)
        for rank, pieces in zip(assignment.rank_of_stage, assignment.stages(), strict=True):
            found[rank] += pieces
        return found
