"""The settings of Megatron that a step cannot serve, each refused by name with the way out."""

from collections.abc import Sequence
from typing import Any

import torch
from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
from megatron.core.process_groups_config import ProcessGroupCollection
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel

from schedc.megatron.order import Order
from schedc.megatron.placement import unwrapped

_OWN_ORDER = "it follows the order of Megatron's own schedules"
#: For each: the only value that is served, and why no other is. A version may lack some.
_FIXED: dict[str, tuple[object, str]] = {
    "cuda_graph_impl": ("none", _OWN_ORDER),
    "cpu_offloading": (False, _OWN_ORDER),
    "fine_grained_activation_offloading": (False, _OWN_ORDER),
    "moe_paged_stash": (False, _OWN_ORDER),
    "overlap_moe_expert_parallel_comm": (False, "it is a schedule of its own"),
    "hybrid_context_parallel": (False, "it is a schedule of its own"),
    "gtp_weight_remat_size": (1, "it gathers a weight for one whole backward"),
    "expert_gtp_weight_remat_size": (1, "it gathers a weight for one whole backward"),
}


def _refuse(setting: str, reason: str, way_out: str) -> None:
    raise NotImplementedError(f"schedc cannot run with {setting}, since {reason}: {way_out}")


def check_communicators(p2p_communicator: object, pg_collection: object) -> None:
    if not isinstance(pg_collection, ProcessGroupCollection | None):
        _refuse(
            f"a {type(pg_collection).__name__}",
            "it joins several models",
            "use Megatron's own schedule",
        )
    if p2p_communicator is not None and type(p2p_communicator) is not P2PCommunicator:
        _refuse(
            f"a {type(p2p_communicator).__name__}",
            "it sends the messages itself",
            "pass a plain P2PCommunicator, or none",
        )


def check_config(config: Any) -> None:
    for name, (served, reason) in _FIXED.items():
        if (value := getattr(config, name, served)) not in (served, None):
            _refuse(f"{name}={value!r}", reason, f"set it to {served!r}")


def check_wrappers(chunk: torch.nn.Module) -> None:
    ddp_config = getattr(chunk, "ddp_config", None)
    of_torch = (FSDPModule, FullyShardedDataParallel, DistributedDataParallel)
    if getattr(ddp_config, "use_megatron_fsdp", False) or any(
        isinstance(module, of_torch) for module in chunk.modules()
    ):
        _refuse(
            "use_megatron_fsdp, use_torch_fsdp2 or PyTorch's own data-parallel wrappers",
            "they expect each backward whole",
            "use Megatron's DistributedDataParallel, with use_distributed_optimizer to save memory",
        )
    if (
        ddp_config
        and ddp_config.overlap_grad_reduce
        and ddp_config.num_distributed_optimizer_instances > 1
    ):
        _refuse(
            "overlap_grad_reduce and num_distributed_optimizer_instances above 1",
            "Megatron would repeat a reduction that a schedule has started",
            "turn either off",
        )


def check_delayed_products(config: Any, chunk: torch.nn.Module) -> None:
    """For a chunk with layers of Transformer Engine that put off their weights' products."""
    if hasattr(chunk, "ddp_config") and not chunk.ddp_config.delay_wgrad_compute:
        _refuse(
            "delay_wgrad_compute in the model alone",
            "the wrapper would miss the gradients that come late",
            "set it in the DistributedDataParallelConfig too",
        )
    if getattr(config, "use_transformer_engine_op_fuser", False):
        _refuse(
            "delay_wgrad_compute and use_transformer_engine_op_fuser",
            "the fused layers hide their queues",
            "turn either off",
        )


def check_v_placement(config: Any, chunks: Sequence[torch.nn.Module]) -> None:
    if getattr(config, "pipeline_model_parallel_layout", None):
        _refuse(
            "pipeline_model_parallel_layout on a V",
            "a layout finds its layers by the global pipeline rank",
            "divide the layers evenly, or use a loop",
        )
    if getattr(config, "mtp_num_layers", None) or any(
        getattr(unwrapped(chunk), "share_embeddings_and_output_weights", False) for chunk in chunks
    ):
        _refuse(
            "share_embeddings_and_output_weights or mtp_num_layers on a V",
            "Megatron ties an embedding only across two ranks",
            "turn them off, or use a loop",
        )


def check_order(config: Any, chunks: Sequence[torch.nn.Module], order: Order, stages: int) -> None:
    """The settings that rely on some order of the microbatches, or on where activations are."""
    last = stages - 1
    if config.defer_embedding_wgrad_compute and (
        order.microbatches_of(last, "F") != order.microbatches_of(last, "BI")
    ):
        _refuse(
            "defer_embedding_wgrad_compute under this schedule",
            "it pairs the last stage's forwards and backwards by their order",
            "turn it off",
        )
    if not config.gradient_accumulation_fusion:
        return
    if order.uses("O") and any(
        hasattr(chunk, "ddp_config") and chunk.ddp_config.overlap_grad_reduce for chunk in chunks
    ):
        _refuse(
            "gradient_accumulation_fusion and overlap_grad_reduce under a schedule that offloads",
            "the fused product looks for its flags on the weight that autograd saved",
            "turn either off",
        )
    layers = (layer for chunk in chunks for layer in chunk.modules())
    if (
        not getattr(config, "disable_parameter_transpose_cache", False)
        and any(hasattr(layer, "is_first_microbatch") for layer in layers)
        and not all(_starts_alike(order, stage) for stage in range(stages))
    ):
        _refuse(
            "gradient_accumulation_fusion under this schedule",
            "Transformer Engine overwrites a gradient in the backward of a stage's first forward, "
            "which is not the first backward here",
            "set disable_parameter_transpose_cache",
        )


def _starts_alike(order: Order, stage: int) -> bool:
    return len({order.microbatches_of(stage, letters)[0] for letters in ("F", "BI", "BW")}) == 1
