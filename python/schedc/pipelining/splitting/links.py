"""Measures the links between a pipeline's neighbours, and between a GPU and its host."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist

from schedc.pipelining.splitting.team import Team

_ROUNDS = 5
#: Less would take too little time to tell from the latency.
_LEAST_BYTES = 1 << 22
_COPIED_BYTES = 1 << 26


class Link(NamedTuple):
    latency: float
    #: In bytes a second. None if there is only one rank.
    bandwidth: float | None


def measure_link(team: Team, message_bytes: int) -> Link:
    """All ranks send to their next at once, and the slowest link stands for all."""
    if team.size == 1:
        return Link(0, None)
    size = max(message_bytes, _LEAST_BYTES)
    own = _seconds_to_pass_on(team, 1), _seconds_to_pass_on(team, size)
    small, large = map(max, zip(*team.on_all(lambda: own), strict=True))
    return Link(small, size / max(large - small, large / 2))


def measure_host_bandwidth(team: Team) -> float:
    """In bytes a second, through pinned memory and both ways. All ranks copy at once, since GPUs
    may share a bus, and the slowest stands for all."""
    return min(team.on_all(lambda: 2 * _COPIED_BYTES / _seconds_to_copy(team.device)))


def _seconds_to_copy(device: torch.device) -> float:
    here = torch.empty(_COPIED_BYTES, dtype=torch.uint8, device=device)
    there = torch.empty_like(here, device="cpu", pin_memory=not here.is_cpu)

    def there_and_back() -> None:
        there.copy_(here, non_blocking=True)
        here.copy_(there, non_blocking=True)

    return _seconds_of(there_and_back, device)


def _seconds_to_pass_on(team: Team, size: int) -> float:
    outgoing, incoming = torch.zeros(2, size, dtype=torch.uint8, device=team.device)
    transfers = [
        dist.P2POp(dist.isend, outgoing, group=team.group, group_peer=(team.rank + 1) % team.size),
        dist.P2POp(dist.irecv, incoming, group=team.group, group_peer=(team.rank - 1) % team.size),
    ]

    def pass_on() -> None:
        for request in dist.batch_isend_irecv(transfers):
            request.wait()

    return _seconds_of(pass_on, team.device)


def _seconds_of(work: Callable[[], None], device: torch.device) -> float:
    seconds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
