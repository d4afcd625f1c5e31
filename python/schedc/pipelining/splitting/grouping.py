"""Forms microbatches from rows of unequal length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from schedc.pipelining.splitting.batch import Part

#: Costs are integers, so that all ranks find the same groups. This is that of the whole batch as
#: one microbatch.
_WHOLE = 1 << 40
#: That of a group which is not allowed. Two of them still add up within 64 bits.
_NEVER = 1 << 60


class TimeCurve(NamedTuple):
    """The time of a microbatch, and what each token and each token x length adds to it."""

    constant: float = 0
    linear: float = 1
    quadratic: float = 0

    @classmethod
    def of(cls, cost_model: Mapping[str, Any]) -> "TimeCurve":
        """For the forward and the backward of all stages. Time goes by tokens if there is no model,
        or if its times do not grow, which would make all groupings look alike."""
        curves = [
            stage.get(key, (0, 0, 0))
            for stage in cost_model.get("stages", ())
            for key in ("forward", "backward")
        ]
        sums = [sum(factors) for factors in zip(*curves, strict=True)]
        return cls(*sums) if any(sums[1:]) else cls()

    def at(self, rows: Any, length: Any) -> Any:
        return self.constant + rows * length * (self.linear + self.quadratic * length)


def group_by_cost(
    lengths: Sequence[int], count: int, curve: TimeCurve, ranks: int, most_tokens: int
) -> list[Part] | None:
    """`count` microbatches, the dearest first. None if one would have more than `most_tokens`.

    Each takes neighbours among the sorted rows, and is as long as its longest. A step takes about
    the sum of their costs, and the dearest one's again for each further rank that it has to pass.
    For two microbatches, the lengths 9, 3, 3 and 2 thus become 9 alone, and three rows of 3.
    """
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    # Entry [start, stop] is for the group of the rows `order[start:stop]`.
    places = torch.arange(len(order) + 1, dtype=torch.float64, device="cpu")
    rows = places - places[:, None]
    longest = places.new_tensor([*(lengths[row] for row in order), 0])[:, None]
    costs = curve.at(rows, longest) * (_WHOLE / curve.at(len(order), max(lengths)))
    costs = costs.long().where((rows > 0) & (rows * longest <= most_tokens), _NEVER)

    # For each place, of the best groups so far that end there: their sum, and the dearest.
    totals = dearest = costs[0]
    starts = []
    for _ in range(count - 1):
        sums = (totals[:, None] + costs).clamp(max=_NEVER)
        peaks = torch.maximum(dearest[:, None], costs).where(sums < _NEVER, 0)
        best = (sums + (ranks - 1) * peaks).argmin(0, keepdim=True)
        totals, dearest = sums.gather(0, best)[0], peaks.gather(0, best)[0]
        starts.append(best[0].tolist())
    if totals[-1] >= _NEVER:
        return None

    parts, stop = [], len(order)
    for start_of in [*reversed(starts), [0] * (stop + 1)]:
        start = start_of[stop]
        parts.append(Part(sorted(order[start:stop]), lengths[order[start]]))
        stop = start
    return sorted(parts, key=lambda part: -curve.at(len(part.rows), part.length))
