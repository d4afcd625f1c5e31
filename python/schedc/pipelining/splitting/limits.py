"""How much memory a split model may use."""

import math
from typing import NamedTuple

import torch

from schedc.pipelining.splitting.team import Team

#: Of a GPU's memory, if the user sets no limit. The rest is for CUDA, NCCL and fragmentation.
_USUAL_SHARE = 0.9


class Limits(NamedTuple):
    """In bytes, for each rank."""

    #: The user's, which is infinite if there is none. Only this one refuses a batch or a file.
    given: float
    #: What schedules are searched within.
    device: float
    host: float

    @classmethod
    def of(cls, given: float, host: float, team: Team) -> "Limits":
        """All ranks call it."""
        if given < math.inf or team.device.type != "cuda":
            return cls(given, given, host)
        own = _USUAL_SHARE * torch.cuda.get_device_properties(team.device).total_memory
        return cls(given, float(min(team.on_all(lambda: own))), host)
