"""Two pipelines of two ranks each, and the wrappers that make them replicas."""

import functools

from rank_pool import DEVICE
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


@functools.cache
def mesh_2x2(second):
    return init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("pp", second))


def replicated(module):
    return DistributedDataParallel(module, process_group=mesh_2x2("dp").get_group("dp"))


def sharded(module):
    return fully_shard(module, mesh=mesh_2x2("dp")["dp"])
