"""Gives each microbatch its own batch, when a stage's forwards run out of order."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any


class Batches:
    """One stage's iterator, for one step. It draws ahead only as far as a forward needs."""

    def __init__(self, stage: int, iterator: Iterator[Any]) -> None:
        self._stage = stage
        self._iterator = iterator
        self._drawn = 0
        self._waiting: dict[int, Any] = {}

    def iterator_for(self, microbatch: int) -> Iterator[Any]:
        return map(self._take, repeat(microbatch))

    def _take(self, microbatch: int) -> Any:
        while self._drawn <= microbatch:
            self._waiting[self._drawn] = next(self._iterator)
            self._drawn += 1
        if microbatch not in self._waiting:
            raise RuntimeError(
                f"the forward of stage {self._stage} draws twice from its data iterator, so there "
                "is no telling which batches belong to a microbatch that runs out of order. Draw "
                "once, or use a schedule that takes the microbatches in order (keep_order=True)"
            )
        return self._waiting.pop(microbatch)
