"""PyTorch's chunk specs and their functions, which schedc uses as they are."""

from typing import Any

from torch.distributed.pipelining import microbatch as _pytorch

__all__ = _pytorch.__all__


def __getattr__(name: str) -> Any:
    return getattr(_pytorch, name)
