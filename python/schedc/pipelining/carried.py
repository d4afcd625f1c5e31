"""What one piece of a sequence leaves for the next."""

from collections.abc import Iterator, MutableMapping

import torch


class Carried(MutableMapping[str, torch.Tensor]):
    """A stage's tensors by name, for the length of one forward.

    It is no dict, because FSDP and DDP rebuild the dicts among a module's arguments, and what the
    module wrote would be lost.
    """

    def __init__(self, stage: int, tensors: dict[str, torch.Tensor]) -> None:
        self._stage = stage
        self._tensors: dict[str, torch.Tensor] | None = tensors
        self._written: set[str] = set()

    def close(self) -> dict[str, torch.Tensor]:
        """Ends the forward, and returns what it has left."""
        tensors, self._tensors = self._open(), None
        return tensors

    def _open(self) -> dict[str, torch.Tensor]:
        if self._tensors is None:
            raise RuntimeError(
                f"stage {self._stage} uses `carried` after its forward, as a checkpoint does. "
                "Pass the tensors into and out of the checkpoint, or recompute with R"
            )
        return self._tensors

    def __setitem__(self, name: str, value: torch.Tensor) -> None:
        if not isinstance(name, str) or not isinstance(value, torch.Tensor):
            raise TypeError(
                f"stage {self._stage} carries a {type(value).__name__} under {name!r}, but "
                "`carried` holds only tensors, under strings"
            )
        if name in self._written:
            raise ValueError(
                f"stage {self._stage} sets carried[{name!r}] twice in one forward: "
                "give each layer names of its own"
            )
        self._written.add(name)
        self._open()[name] = value

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._open()[name]

    def __delitem__(self, name: str) -> None:
        del self._open()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._open())

    def __len__(self) -> int:
        return len(self._open())
