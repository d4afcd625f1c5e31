"""What `split` has chosen, and the file that keeps it."""

import dataclasses
import json
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from schedc.errors import Error
from schedc.pipelining.splitting.orders import Order, proved, verbs_in
from schedc.pipelining.splitting.report import size_text, time_text
from schedc.schedule import CheckedSchedule, StrPath

_FORMAT = "schedc-choice"
#: Version 2 has added the cost model, and the verbs R, O, D and L. Without them, 1 is written.
_VERSIONS = (1, 2)


@dataclass(frozen=True)
class Choice:
    #: Each stage's number of layers.
    cut: list[int]
    #: The expected time of a step.
    seconds: float
    #: What it was measured on: the model's number of parameters, and a microbatch's shapes.
    parameters: int
    shapes: dict[str, list[int]]
    #: As in a costs file, in seconds and bytes.
    costs: dict[str, Any]
    order: Order
    #: For tuning each step to its lengths. Empty if steps are not tuned.
    cost_model: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def schedule(self) -> CheckedSchedule:
        return proved(self.order, self.costs)

    def __str__(self) -> str:
        schedule = self.schedule
        figures = schedule.simulate()
        verbs = verbs_in(self.order)
        savings = [
            f"{verbs[letter]} of {verbs['F']} forwards are {done}, to fit\n"
            for letter, done in [("R", "recomputed"), ("O", "offloaded")]
            if verbs[letter]
        ]
        return (
            f"{sum(self.cut)} layers, cut {self.cut} on ranks {schedule.rank_of_stage}\n"
            f"{schedule.microbatches} microbatches with {'split' if verbs['W'] else 'whole'} "
            f"backwards, proved free of deadlock and within {size_text(max(figures.peak_memory))} "
            f"a rank\n{''.join(savings)}"
            f"a step should take {time_text(self.seconds)}, {figures.bubble:.0%} of it idle"
        )

    def write(self, path: StrPath) -> None:
        fields = {"format": _FORMAT, "version": 2, **dataclasses.asdict(self)}
        if not self.cost_model and verbs_in(self.order).keys() <= set("FBIW"):
            fields["version"] = 1
            del fields["cost_model"]
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(fields[key])}" for key in fields)
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            (draft := Path(folder, "choice")).write_text(f"{{\n{lines}\n}}\n")
            draft.replace(path)

    @classmethod
    def read(cls, path: StrPath) -> "Choice":
        def refusal(cause: str) -> Error:
            return Error("syntax", f"{os.fspath(path)}: {cause}")

        try:
            fields = json.loads(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise refusal(f"this is not JSON: {error}") from None
        if not isinstance(fields, dict) or fields.pop("format", None) != _FORMAT:
            raise refusal("this is not a file that save_choice() has written")
        if (version := fields.pop("version", None)) not in _VERSIONS:
            raise refusal(f"this schedc cannot read version {version!r} of a choice")
        fields.setdefault("cost_model", {})
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}
        for key in sorted(fields.keys() | kinds.keys()):
            if key not in kinds:
                raise refusal(f"unknown key {key!r}")
            if not _is_a(fields.get(key), kinds[key]):
                raise refusal(f"{key!r} is missing or has the wrong type")
        choice = cls(**fields)
        if not 0 <= choice.seconds < math.inf:
            raise refusal(f"'seconds' cannot be {choice.seconds}")
        try:
            stages = choice.schedule.stages
        except Error as error:
            raise Error(error.code, f"{os.fspath(path)}: in its order or costs: {error}") from None
        if stages != len(choice.cut):
            raise refusal(f"its cut has {len(choice.cut)} stages, but its order has {stages}")
        return choice


def _is_a(value: Any, kind: Any) -> bool:
    if container := get_origin(kind):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, container) and all(_is_a(e, get_args(kind)[-1]) for e in items)
    return kind is Any or type(value) is kind or (kind is float and type(value) is int)
