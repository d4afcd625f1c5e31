"""Which process groups a step can run on."""

import torch.distributed as dist


def refuse_fake(group: dist.ProcessGroup | None) -> None:
    """PyTorch's fake backend, for dry runs, drops every message. A step would wait for ever."""
    if group is None or group.size() == 1:
        return
    # A group that was made by hand is unknown to `get_backend`.
    if group in dist.distributed_c10d._world.pg_map and dist.get_backend(group) == "fake":
        raise NotImplementedError(
            "a step cannot run on a fake process group, since the ranks agree on shapes and on "
            "failures with their real peers: use Gloo or NCCL, or for a dry run schedc.simulate"
        )
