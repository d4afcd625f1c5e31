"""Builds PyTorch's own schedules with no model and no process group, as the peer to measure."""

from types import SimpleNamespace
from typing import Any

from torch.distributed.pipelining import schedules

CLASS_NAMES = {
    "interleaved-1f1b": "Interleaved1F1B",
    "looped-bfs": "LoopedBFS",
    "interleaved-zb": "InterleavedZeroBubble",
    "zbv": "ZBVZeroBubble",
    "dualpipe-v": "DualPipeV",
}


def build(name: str, ranks: int, microbatches: int, chunks: int) -> Any:
    """Generates, validates and lowers a schedule for all ranks, as each rank does in training."""
    stages = [
        SimpleNamespace(
            stage_index=chunk * ranks,
            num_stages=ranks * chunks,
            group_size=ranks,
            group_rank=0,
            submod=None,
        )
        for chunk in range(chunks)
    ]
    return schedules.get_schedule_class(CLASS_NAMES[name])(stages, microbatches)
