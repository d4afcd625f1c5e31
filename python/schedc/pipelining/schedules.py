"""The schedule classes and their actions, under the path at which PyTorch has them."""

from typing import Any

from torch.distributed.pipelining import schedules as _pytorch
from torch.distributed.pipelining.schedules import _Action, _ComputationType  # noqa: F401

from schedc.pipelining import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The kinds of action that the installed PyTorch has, such as `F` and `SEND_B`."""
    if not isinstance(kind := getattr(_pytorch, name, None), _ComputationType):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return kind
