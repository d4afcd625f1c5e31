"""Starts each chunk's data-parallel collectives, through the functions in Megatron's config."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch


def _for_each_chunk(functions: Any, chunks: int) -> list[Any]:
    return functions if isinstance(functions, list) else [functions] * chunks


class ParameterSync:
    """Starts gathering a chunk's weights one chunk ahead of its first forward."""

    def __init__(self, config: Any, chunks: Sequence[torch.nn.Module]) -> None:
        self._chunks = chunks
        # With one chunk there is nothing to be ahead of, and Megatron leaves it to the wrapper.
        starts = config.param_sync_func if len(chunks) > 1 else None
        self._starts = _for_each_chunk(starts, len(chunks)) if starts else []
        self._started = 0

    def before_forward(self, chunk: int) -> None:
        while self._started < min(chunk + 2, len(self._starts)):
            self._starts[self._started](self._chunks[self._started].parameters())
            self._started += 1


class GradientSync:
    """Holds `no_sync_func` over a step, and has each chunk reduced once its gradients are whole.

    Outside `no_sync_func`, the wrapper reduces a bucket as soon as each weight in it has had one
    more gradient. That suits only a backward that is in one piece, as the first stage's always is.
    Elsewhere a norm gets its last gradient in an I, with several Ws still to come. So those chunks
    are reduced by a call after their last W, as under Megatron's align_grad_reduce.
    """

    def __init__(self, config: Any, chunks: Sequence[torch.nn.Module]) -> None:
        self._chunks = chunks
        no_sync = config.no_sync_func or []
        self._no_syncs = no_sync if isinstance(no_sync, list) else [no_sync]
        self._starts = [
            start or (_start_of(chunk) if self._no_syncs else None)
            for start, chunk in zip(
                _for_each_chunk(config.grad_sync_func, len(chunks)), chunks, strict=True
            )
        ]
        self._held = ExitStack()
        self._is_released = False

    def __enter__(self) -> "GradientSync":
        self._hold()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def before_last_whole_backward(self) -> None:
        self._held.close()
        self._is_released = bool(self._no_syncs)

    def after_last_backward(self, chunk: int) -> None:
        self._held.close()
        if (start := self._starts[chunk]) and not self._is_released:
            start(self._chunks[chunk].parameters())
        self._hold()

    def _hold(self) -> None:
        self._is_released = False
        for no_sync in self._no_syncs:
            self._held.enter_context(no_sync())


def _start_of(chunk: Any) -> Callable[[object], None] | None:
    """What the hooks of Megatron's wrapper would do in a last backward."""
    if not hasattr(chunk, "bucket_groups"):
        raise ValueError(
            "the config has a no_sync_func, but a split backward cannot reduce by leaving it: "
            "set grad_sync_func too, or wrap the chunks in Megatron's DistributedDataParallel"
        )
    if not chunk.ddp_config.overlap_grad_reduce:
        return None  # The finalisation reduces.

    def start(_parameters: object) -> None:
        for buckets in chunk.bucket_groups + chunk.expert_parallel_bucket_groups:
            buckets.start_grad_sync(force_all_reduce=chunk.force_all_reduce)

    return start
