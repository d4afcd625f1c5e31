"""Which stage each model chunk is, and the process groups that make a V of them."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from megatron.core.process_groups_config import ProcessGroupCollection


def v_process_groups() -> list[Any]:
    """The `pg_collection` for each of a rank's two chunks, under a schedule with `place v`.

    A chunk finds its layers by its rank in its pipeline group. The second chunk's group runs
    backwards, so the last stage is on the first rank. All processes of the job call this together,
    after `initialize_model_parallel`.
    """
    if "sort_ranks" not in inspect.signature(dist.new_group).parameters:
        raise NotImplementedError(
            f"torch {torch.__version__} cannot make a process group that runs backwards, which a V "
            "needs: use a later torch, or interleaved-zb"
        )
    down = ProcessGroupCollection.use_mpu_process_groups()
    down.embd = down.pos_embd = None  # They join the first rank to the last.
    up = copy.copy(down)
    pipelines: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(pipelines, tuple(dist.get_process_group_ranks(down.pp)))
    for ranks in sorted(set(pipelines)):
        group = dist.new_group(list(reversed(ranks)), sort_ranks=False)
        if dist.get_rank() in ranks:
            up.pp = group
    return [down, up]


def unwrapped(chunk: torch.nn.Module) -> Any:
    """The model within its data-parallel and half-precision wrappers."""
    while isinstance(getattr(chunk, "module", None), torch.nn.Module):
        chunk = chunk.module
    return chunk


def rank_of_each_stage(chunks: Sequence[torch.nn.Module], group: dist.ProcessGroup) -> list[int]:
    """Of the whole pipeline, as the chunks were built. The ranks are those of `group`."""
    members = dist.get_process_group_ranks(group)
    ranks = []
    for chunk in chunks:
        own = getattr(getattr(unwrapped(chunk), "pg_collection", None), "pp", None)
        order = dist.get_process_group_ranks(own or group)
        if sorted(order) != sorted(members):
            raise ValueError(
                f"a model chunk was built for the pipeline of ranks {order}, but the step is for "
                f"that of {members}: pass the chunk's pg_collection and p2p_communicator"
            )
        ranks += [members.index(rank) for rank in order]
    return ranks


def is_loop(rank_of_stage: Sequence[int]) -> bool:
    """Whether it is Megatron's own placement."""
    ranks = max(rank_of_stage) + 1
    return all(rank == stage % ranks for stage, rank in enumerate(rank_of_stage))
