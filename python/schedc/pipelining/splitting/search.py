"""Chooses the cut, the placement and the schedule, by simulation."""

import bisect
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from schedc.errors import Error
from schedc.pipelining.splitting.costing import Assignment, CostModel
from schedc.pipelining.splitting.orders import Order, one_at_a_time, order_of, proved, verbs_in
from schedc.pipelining.splitting.report import size_text
from schedc.schedule import Figures
from schedc.tuning import tune

Place = Literal["linear", "v", "loop"]

#: The tuner's iterations for each cut that is tried, and for the one that wins.
_QUICK, _THOROUGH = 40, 4000
#: Each placement is searched for about as long as a step takes, within these seconds.
_LEAST_SECONDS, _MOST_SECONDS = 0.2, 10
#: More stages must gain this much, since simulation flatters them.
_WORTHWHILE = 0.99


class Candidate(NamedTuple):
    assignment: Assignment
    #: None if it does not fit.
    order: Order | None
    seconds: float
    #: The least memory that its fullest rank can do with.
    need: float

    def badness(self) -> tuple[float, float]:
        return self.seconds, self.need

    def is_short_of_memory(self) -> bool:
        return self.order is None or not verbs_in(self.order).keys().isdisjoint("RO")


@dataclass
class Search:
    model: CostModel
    ranks: int
    microbatches: int
    memory_limit: float
    host_memory_limit: float
    #: What the user has fixed: the pieces of each stage, and the schedule.
    sizes: tuple[int, ...] | None
    order: Order | None
    report: Callable[[str], None]

    def run(self) -> Candidate:
        """Raises if nothing fits."""
        best: Candidate | None = None
        for place, rank_of_stage in self._placements():
            is_extra = not self.sizes and len(rank_of_stage) > self.ranks * min(self.ranks, 2)
            if best and is_extra and not best.is_short_of_memory():
                break
            self.report(f"choosing a cut into {len(rank_of_stage)} stages")
            found = self._best_cut(place, rank_of_stage)
            found = min(
                found, self._judge(place, found.assignment, _THOROUGH), key=Candidate.badness
            )
            if not best or found.badness() < (best.seconds * _WORTHWHILE, best.need):
                best = found
        assert best
        if best.order is None:
            raise Error(
                "memory",
                f"no cut fits in {size_text(self.memory_limit)}: the best needs "
                f"{size_text(best.need)} on its fullest rank. More ranks, more microbatches, "
                "gradient checkpointing or fewer trained weights would need less",
            )
        return best

    def _placements(self) -> Iterator[tuple[Place, tuple[int, ...]]]:
        if self.order:
            yield "linear", tuple(proved(self.order).rank_of_stage)
            return
        forth = tuple(range(self.ranks))
        room = len(self.model.pieces) // self.ranks
        usual = [1, 2] if room > 1 and self.ranks > 1 else [1]
        for chunks in [len(self.sizes) // self.ranks] if self.sizes else usual:
            if chunks == 2:
                yield "v", forth + forth[::-1]
            yield "linear" if chunks == 1 else "loop", forth * chunks
        # A whole stage is recomputed or offloaded at a time, so smaller ones need less memory.
        if not self.sizes and self._recipes()[1:]:
            if self.ranks == 1:
                yield from [("loop", forth * chunks) for chunks in (2, 4) if room >= chunks]
            elif room >= 4:
                yield "v", (forth + forth[::-1]) * 2

    def _recipes(self) -> list[tuple[str, str]]:
        """What a stage may run on a microbatch's way down, and on its way up."""
        recipes = [("B", "F")]
        if self.model.random_state is not None:
            recipes.append(("RB", "F"))
        if self.model.host_bandwidth:
            recipes.append(("LB", "FOD"))
        return recipes

    def _best_cut(self, place: Place, rank_of_stage: tuple[int, ...]) -> Candidate:
        """Moves a piece from one stage to another for as long as that helps."""
        start = Assignment(self.sizes or self._even_sizes(len(rank_of_stage)), rank_of_stage)
        best, tried = self._judge(place, start, _QUICK), {start}
        allowed = min(max(self._least_seconds(start), _LEAST_SECONDS), _MOST_SECONDS)
        deadline = time.monotonic() + allowed
        waiting = [] if self.sizes else self._moves_from(start)
        while waiting and (time.monotonic() < deadline or best.order is None):
            assignment = waiting.pop()
            if assignment in tried or self._least_seconds(assignment) >= best.seconds:
                continue
            tried.add(assignment)
            if (found := self._judge(place, assignment, _QUICK)).badness() < best.badness():
                best, waiting = found, waiting + self._moves_from(assignment)
        return best

    def _even_sizes(self, stages: int) -> tuple[int, ...]:
        count = len(self.model.pieces)
        elapsed = list(itertools.accumulate(map(self.model.seconds_of, range(count))))
        ends = [0]
        for stage in range(1, stages):
            end = bisect.bisect(elapsed, elapsed[-1] * stage / stages)
            ends.append(min(max(end, ends[-1] + 1), count - (stages - stage)))
        return tuple(end - start for start, end in itertools.pairwise([*ends, count]))

    def _moves_from(self, assignment: Assignment) -> list[Assignment]:
        """The most promising comes last."""
        moves = []
        for giver, taker in itertools.permutations(range(len(assignment.sizes)), 2):
            sizes = list(assignment.sizes)
            sizes[giver] -= 1
            sizes[taker] += 1
            if sizes[giver]:
                moves.append(assignment._replace(sizes=tuple(sizes)))
        return sorted(moves, key=self._least_seconds, reverse=True)

    def _least_seconds(self, assignment: Assignment) -> float:
        return self.microbatches * self.model.busiest(assignment)

    def _judge(self, place: Place, assignment: Assignment, iterations: int) -> Candidate:
        costs = self.model.costs(assignment)
        best = Candidate(assignment, None, math.inf, self._need(assignment, costs))
        for order in self._orders(place, assignment, costs, iterations):
            figures = proved(order, costs).simulate()
            seconds = figures.makespan + self.model.tie_seconds(assignment)
            if self._need_of(figures) <= self.memory_limit and seconds < best.seconds:
                best = best._replace(order=order, seconds=seconds)
        return best

    def _orders(
        self, place: Place, assignment: Assignment, costs: dict[str, Any], iterations: int
    ) -> Iterator[Order]:
        if self.order:
            yield self.order
            return
        for whole_backward in (True, False):
            try:
                tuned = tune(
                    self.ranks,
                    self.microbatches,
                    len(assignment.sizes) // self.ranks,
                    place=place,
                    costs=costs,
                    memory_limit=self.memory_limit,
                    whole_backward=whole_backward,
                    recompute=self.model.random_state is not None,
                    offload=bool(self.model.host_bandwidth),
                    host_memory_limit=self.host_memory_limit,
                    iterations=iterations,
                    seconds=_MOST_SECONDS / 4,
                )
            except Error as error:
                if error.code != "memory":
                    raise
            else:
                yield order_of(tuned.schedule)
        if self.memory_limit < math.inf:  # So that what `_need` says is enough.
            yield from self._least_orders(assignment)

    def _least_orders(self, assignment: Assignment) -> list[Order]:
        return [
            one_at_a_time(assignment.rank_of_stage, self.microbatches, *recipe)
            for recipe in self._recipes()
        ]

    def _need(self, assignment: Assignment, costs: dict[str, Any]) -> float:
        """The fixed schedule's, or else that of one microbatch at a time."""
        orders = [self.order] if self.order else self._least_orders(assignment)
        return min(self._need_of(proved(order, costs).simulate()) for order in orders)

    def _need_of(self, figures: Figures) -> float:
        fits_host = max(figures.peak_host_memory, default=0) <= self.host_memory_limit
        return max(figures.peak_memory) if fits_host else math.inf
