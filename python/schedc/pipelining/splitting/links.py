"""Measures the links between a pipeline's neighbours."""

import statistics
import time
from typing import NamedTuple

import torch
import torch.distributed as dist

from schedc.pipelining.splitting.team import Team

_ROUNDS = 5
#: Less would take too little time to tell from the latency.
_LEAST_BYTES = 1 << 22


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


def _seconds_to_pass_on(team: Team, size: int) -> float:
    outgoing, incoming = torch.zeros(2, size, dtype=torch.uint8, device=team.device)
    transfers = [
        dist.P2POp(dist.isend, outgoing, group=team.group, group_peer=(team.rank + 1) % team.size),
        dist.P2POp(dist.irecv, incoming, group=team.group, group_peer=(team.rank - 1) % team.size),
    ]
    seconds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        for request in dist.batch_isend_irecv(transfers):
            request.wait()
        if team.device.type == "cuda":
            torch.cuda.synchronize(team.device)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
