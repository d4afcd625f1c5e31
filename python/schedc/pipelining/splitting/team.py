"""The ranks that split a model together."""

import itertools
import os
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from schedc.errors import Error
from schedc.pipelining.groups import refuse_fake

Group: TypeAlias = dist.ProcessGroup | DeviceMesh | None
T = TypeVar("T")


class Team:
    """One pipeline of `size` ranks, or several such that are replicas of each other."""

    def __init__(self, group: Group, model: nn.Module, device: torch.device | str | None) -> None:
        #: This rank and its counterparts in the other pipelines.
        self.replica_mesh: DeviceMesh | None = None
        if isinstance(group, DeviceMesh):
            group, self.replica_mesh = _dimensions_of(group)
        elif group is None and not dist.is_initialized() and int(os.getenv("WORLD_SIZE", 1)) > 1:
            raise RuntimeError("call torch.distributed.init_process_group() before split()")
        self.group = dist.group.WORLD if group is None else group
        self.replicas = self.replica_mesh.get_group() if self.replica_mesh else None
        refuse_fake(self.group)
        refuse_fake(self.replicas)
        self.rank: int = self.group.rank() if self.group else 0
        self.size: int = self.group.size() if self.group else 1
        self.replica: int = self.replicas.rank() if self.replicas else 0
        self.pipelines: int = self.replicas.size() if self.replicas else 1
        self.is_first = self.rank == self.replica == 0
        self.device = torch.device(device or self._usual_device(model))
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())

    def on_all(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result, the first pipeline's first. If one rank fails, all raise."""
        try:
            result = work()
        except Exception as error:
            self._gather((None, _portable(error)))
            raise
        outcomes = self._gather((result, None))
        for _, failure in outcomes:
            if failure:
                raise failure
        return [outcome for outcome, _ in outcomes]

    def on_first(self, work: Callable[[], T]) -> T:
        results = self.on_all(lambda: [work()] if self.is_first else [])
        return results[0][0]

    def _gather(self, own: Any) -> list[Any]:
        known = [own]
        with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            for group in filter(None, (self.group, self.replicas)):
                lists: list[Any] = [None] * group.size()
                dist.all_gather_object(lists, known, group)
                known = list(itertools.chain(*lists))
        return known

    def _usual_device(self, model: nn.Module) -> torch.device | str:
        """The model's, unless that is the host or meta, and the ranks talk over NCCL."""
        for weight in model.parameters():
            if weight.device.type not in ("cpu", "meta"):
                return weight.device
        has_nccl = self.group and "cuda:nccl" in dist.get_backend_config(self.group)
        return "cuda" if has_nccl and torch.cuda.is_available() else "cpu"


def _dimensions_of(mesh: DeviceMesh) -> tuple[dist.ProcessGroup, DeviceMesh | None]:
    if mesh.ndim == 1:
        return mesh.get_group(), None
    names = mesh.mesh_dim_names or ()
    if mesh.ndim != 2 or "pp" not in names:
        raise ValueError(
            'the mesh needs a dimension named "pp", and at most one other, for data parallelism; '
            f"but its {mesh.ndim} dimensions are named {names}"
        )
    replicas = mesh[names[1 - names.index("pp")]]
    return mesh.get_group("pp"), replicas if replicas.size() > 1 else None


def _portable(error: Exception) -> Exception:
    """Not every exception survives the trip to another rank."""
    try:
        return pickle.loads(pickle.dumps(error))  # type: ignore[no-any-return]
    except Exception:
        return Error("runtime", f"{type(error).__name__} on another rank: {error}")
