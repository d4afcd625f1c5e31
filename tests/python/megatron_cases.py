"""What the tests of Megatron-Core share, short of importing it."""

import importlib.util
import inspect

import pytest
import torch.distributed as dist
from rank_pool import DEVICE

needs_megatron = pytest.mark.skipif(
    DEVICE != "cpu" or not importlib.util.find_spec("megatron"),
    reason="needs Megatron-Core, and runs on the CPU",
)
needs_v = pytest.mark.skipif(
    "sort_ranks" not in inspect.signature(dist.new_group).parameters,
    reason="this torch cannot make a group that runs backwards",
)

EXPERTS = {
    "num_moe_experts": 4,
    "moe_router_topk": 2,
    "moe_aux_loss_coeff": 0.1,
    "moe_z_loss_coeff": 0.01,
    "add_bias_linear": False,
}
FULL_RECOMPUTE = {
    "recompute_granularity": "full",
    "recompute_method": "uniform",
    "recompute_num_layers": 1,
}
#: For the data-parallel wrapper. A chunk then has several buckets.
OVERLAP = {"overlap_grad_reduce": True, "bucket_size": 2000}


def cases(**options_by_name):
    return pytest.mark.parametrize("options", options_by_name.values(), ids=options_by_name)
