from collections.abc import Callable, Mapping, Sequence

import torch
from torch.distributed import ProcessGroup

from schedc.schedule import Input

_Tensors = Sequence[torch.Tensor | None]
_Hook = Callable[[int], None]
_Call = Callable[[], None]
_Carried = dict[str, torch.Tensor] | None

class CompiledSchedule:
    stages: int
    slices: int
    #: These two have their texts, so they outlast their files.
    source: Input
    costs: Input
    def __init__(
        self,
        source: Input,
        ranks: int | None,
        microbatches: int | None,
        chunks: int | None,
        params: dict[str, int],
        costs: Input | None,
        memory_limit: float,
        /,
    ) -> None: ...
    def with_microbatches(self, count: int, /) -> CompiledSchedule: ...
    def ranks_of(self, stage: int, /) -> list[int]: ...
    def has_loss(self, stage: int, /) -> bool: ...
    def stages_of(self, rank: int, /) -> list[int]: ...

class StepTuning:
    def __init__(
        self,
        seed: int,
        recompute: bool,
        offload: bool,
        host_memory_limit: float | None,
        whole_backward: bool,
        learning_steps: int,
        cost_model: str,
        coupled: Sequence[ProcessGroup],
        /,
    ) -> None: ...

class StageFacts:
    def __init__(
        self,
        parameters: _Tensors,
        tied: dict[str, torch.Tensor],
        splits_backward: bool,
        takes_slices: bool,
        overlaps: bool,
        builds_weight_work: bool,
        splits_too: bool = False,
        takes_over_products: bool = False,
    ) -> None: ...

class Runner:
    def __init__(
        self,
        schedule: CompiledSchedule,
        group: ProcessGroup | None,
        carrier: ProcessGroup | None,
        device: torch.device,
        timeout: float,
        dynamic_shapes: bool,
        gathered_stages: int,
        stages: Mapping[int, StageFacts],
        tuning: StepTuning | None,
        /,
    ) -> None: ...
    def run(
        self,
        trains: bool,
        inputs: Sequence[_Tensors],
        targets: Sequence[_Tensors],
        forward: Callable[
            [int, int, _Tensors, Sequence[tuple[int, str]], bool, _Carried, _Call | None],
            tuple[_Tensors, str, _Carried],
        ],
        loss: Callable[[int, int], torch.Tensor],
        copy_state: Callable[[int], _Call],
        build_weight_work: Callable[[int], _Call],
        gather: _Hook,
        await_gather: _Hook,
        release: _Hook,
        reduce: _Hook,
        wrappers: Sequence[tuple[int, ProcessGroup, _Tensors, bool, int, object]],
        leaves: tuple[_Tensors, Callable[[torch.Tensor, int], bool]] | None,
        begin: _Call,
        measure: bool,
        label: str,
        sizes: Sequence[tuple[int, int]],
        skip_tuning: bool,
        /,
    ) -> None: ...
    def any_replica(self, group: ProcessGroup, flags: list[bool], /) -> list[bool]: ...
    def synchronize(self) -> None: ...
    def forget_shapes(self) -> None: ...
    def unsplit_stages(self) -> dict[int, str]: ...
    def sum_over_ranks(self, tensor: torch.Tensor, /) -> None: ...
    def set_microbatches(self, count: int, /) -> None: ...
    def is_tied_copy(self, parameter: torch.Tensor, /) -> bool: ...
    def cost_model(self) -> str: ...
    def last_tuned_step(self) -> tuple[str, str]: ...
    def profile(self) -> str: ...
    def write_profile(self, path: str, /) -> None: ...
    def write_trace(self, path: str, /) -> None: ...

def peak_memory_of(device: torch.device, body: Callable[[], object], /) -> int: ...
