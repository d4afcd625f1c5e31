"""The options of a schedule whose steps are tuned for their own microbatches."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from schedc.pipelining import native
from schedc.pipelining.groups import refuse_fake
from schedc.pipelining.microbatches import Microbatches
from schedc.schedule import MemoryLimit, limit_input


@dataclass(frozen=True, kw_only=True)
class StepTuning:
    """For `Schedule(tune_steps=...)`. All ranks give the same."""

    #: With the cost model and the microbatches' sizes, it decides each step's program.
    seed: int = 0
    #: Either is used only as far as the memory demands, and both are allowed if the source has
    #: them. Nothing is offloaded on the CPU.
    recompute: bool = False
    offload: bool = False
    host_memory_limit: MemoryLimit = None
    #: No backward is split into an I and a W. A stage that cannot split is never asked to.
    whole_backward: bool = False
    #: So many steps are measured. After them, the cost model never changes.
    learning_steps: int = 5
    #: From an earlier `Schedule.cost_model()`. With it, nothing is measured.
    cost_model: Mapping[str, Any] | None = None
    #: Gets the arguments of stage 0 for a microbatch, and returns its rows and its length. By
    #: default those are the first dimension of the first tensor, and all its others.
    size_of: Callable[..., tuple[int, int]] | None = None
    #: The groups of data, tensor or expert parallelism. The pipelines that they join run one
    #: program, or their collectives would not match.
    coupled: Sequence[dist.ProcessGroup] | None = None

    def __post_init__(self) -> None:
        for name, least, bits in [("seed", 0, 64), ("learning_steps", 1, 31)]:
            value = getattr(self, name)
            if not isinstance(value, int) or not least <= value < 2**bits:
                raise ValueError(
                    f"{name} must be an integer from {least} up to 2**{bits}, not {value!r}"
                )
        if not isinstance(self.cost_model, Mapping | None):
            raise TypeError(
                "cost_model must be the mapping that Schedule.cost_model() returns, not a "
                f"{type(self.cost_model).__name__}"
            )
        if self.coupled is not None and not (
            isinstance(self.coupled, Sequence)
            and all(isinstance(group, dist.ProcessGroup) for group in self.coupled)
        ):
            raise TypeError(f"coupled must be a list of process groups, not {self.coupled!r}")

    @classmethod
    def of(cls, option: "bool | StepTuning", ranks: int) -> "StepTuning | None":
        """From the option of a schedule that has so many ranks."""
        if not isinstance(option, bool | StepTuning):
            raise TypeError(f"tune_steps is a bool or a StepTuning, not a {type(option).__name__}")
        if option is False:
            return None
        tuning = cls() if option is True else option
        processes = dist.get_world_size() if dist.is_initialized() else 1
        if tuning.coupled is None and processes > ranks:
            raise ValueError(
                f"the pipeline has {ranks} of this job's {processes} processes, and pipelines "
                "that share collectives must run one program. Name the groups of data or tensor "
                "parallelism, as in tune_steps=StepTuning(coupled=[dp_group]), or give coupled=[] "
                "if there are none"
            )
        return tuning

    def for_runner(self) -> native.StepTuning:
        """It refers to the coupled groups, which this object keeps alive."""
        for group in self.coupled or []:
            refuse_fake(group)
        host = self.host_memory_limit
        return native.StepTuning(
            self.seed,
            self.recompute,
            self.offload,
            None if host is None else limit_input(host, "host_memory_limit"),
            self.whole_backward,
            self.learning_steps,
            "" if self.cost_model is None else json.dumps(dict(self.cost_model)),
            self.coupled or [],
        )

    def sizes_of(self, batch: Microbatches) -> list[tuple[int, int]]:
        """Empty if the runtime is to find them."""
        if self.size_of is None:
            return []
        sizes = [
            self.size_of(*args, **kwargs)
            for args, kwargs in zip(batch.args, batch.kwargs, strict=True)
        ]
        for size in sizes:
            if not isinstance(size, Sequence) or [type(number) for number in size] != [int, int]:
                raise TypeError(f"size_of must return the rows and the length, not {size!r}")
        return sizes
