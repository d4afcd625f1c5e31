"""What a step has to know of a schedule's order, and the schedules that Megatron cannot follow."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch.distributed as dist

from schedc.megatron.placement import is_loop
from schedc.schedule import CheckedSchedule


class Action(NamedTuple):
    stage: int
    letter: str
    microbatch: int


class Order:
    """Every rank holds all rows, so that all refuse a schedule together."""

    def __init__(self, schedule: CheckedSchedule, rank_of_stage: Sequence[int]) -> None:
        self._name = schedule.origin().source[0]
        self._microbatches = schedule.microbatches
        self._text = schedule.compile("rows")
        self._rows = [
            [
                Action(int(stage), letter, int(microbatch))
                for stage, letter, microbatch in re.findall(r"(\d+)([A-Z])(\d+)", row)
            ]
            for row in self._text.splitlines()
        ]
        self._rank_of_stage = list(rank_of_stage)
        self._check_features(schedule)
        self._check_placement(schedule)

    def microbatches_of(self, stage: int, letters: str) -> list[int]:
        """In the order in which the stage runs the actions with these letters."""
        return [
            action.microbatch
            for action in self._rows[self._rank_of_stage[stage]]
            if action.stage == stage and action.letter in letters
        ]

    def uses(self, letter: str) -> bool:
        return any(action.letter == letter for row in self._rows for action in row)

    def forwards_before_backward(self, rank: int) -> int:
        letters = [action.letter for action in self._rows[rank] if action.letter in "FBI"]
        return len("".join(letters).replace("I", "B").partition("B")[0])

    def compare_across(self, groups: Sequence[dist.ProcessGroup]) -> None:
        """Pipelines that share collectives must run one order, or they would sum the tensors of
        different microbatches. Replicas may differ in their count of microbatches."""
        seen = {(self._microbatches, hashlib.sha256(self._text.encode()).digest())}
        for group in groups:
            if group.size() > 1:
                gathered = [seen] * group.size()
                dist.all_gather_object(gathered, seen, group)
                seen = set().union(*gathered)
        if len(seen) > len(dict(seen)):
            raise ValueError(
                "the pipelines of this job were given different schedules, so their collectives "
                "would not match. Tune once and give all ranks the file, or tune with `iterations` "
                "and the same costs"
            )

    def _check_features(self, schedule: CheckedSchedule) -> None:
        program = json.loads(schedule.compile("program"))
        for feature in ("copies", "edges", "slices"):
            if feature in program:
                raise NotImplementedError(
                    f"{self._name} has {feature}, but Megatron's model is one chain of stages that "
                    "takes whole microbatches: use a schedule without them"
                )
        if self.uses("R"):
            raise NotImplementedError(
                f"{self._name} has R, which would not replay Megatron's random state and would log "
                "auxiliary losses twice: set recompute_granularity instead"
            )

    def _check_placement(self, schedule: CheckedSchedule) -> None:
        if schedule.rank_of_stage == self._rank_of_stage:
            return
        way_out = (
            "use a schedule with `place linear` or `place loop`, such as zb-h1 or interleaved-zb; "
            "or for `place v`, build the chunks with schedc.megatron.v_process_groups()"
            if is_loop(self._rank_of_stage)
            else "use a schedule with `place v`, such as zbv"
        )
        raise ValueError(
            f"{self._name} puts its stages on the ranks {schedule.rank_of_stage}, but the model's "
            f"are on {self._rank_of_stage}: {way_out}"
        )
