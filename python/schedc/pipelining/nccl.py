"""Keeps the NCCL kernels of transfers to a few SMs, which leaves the rest to the compute."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

#: For each eager group, its copies by their limits. They go with `destroy_process_group`.
_copies: WeakKeyDictionary[Any, dict[int, Any]] = WeakKeyDictionary()


@contextmanager
def transfer_group(
    group: dist.ProcessGroup | None, device: torch.device, most_sms: int
) -> Iterator[dist.ProcessGroup | None]:
    """The group for the transfers, whose pairs must connect within this context.

    A communicator's limit is fixed when it is made. A lazy group makes one for each pair at its
    first transfer, so it gets the limit for that time. An eager group has its communicator already,
    so it is copied, by all its members together. A limit that the trainer has set stays.
    """
    if group is None or group.size() == 1 or device.type != "cuda" or most_sms == 0:
        yield group
        return
    options: Any = getattr(group._get_backend(device), "options", None)
    if not hasattr(options, "config") or options.config.max_ctas > 0 or options.config.min_ctas > 0:
        yield group
    elif group.bound_device_id is None or dist.group.WORLD.bound_device_id is None:
        unset, options.config.max_ctas = options.config.max_ctas, most_sms
        try:
            yield group
        finally:
            options.config.max_ctas = unset
    else:
        yield _limited_copy(group, options, most_sms)


def _limited_copy(group: dist.ProcessGroup, options: Any, most_sms: int) -> Any:
    copies = _copies.setdefault(group, {})
    if most_sms not in copies:
        limited = copy.deepcopy(options)
        limited.config.max_ctas = most_sms
        copies[most_sms] = dist.split_group(
            parent_pg=group,
            split_ranks=[list(range(group.size()))],
            timeout=options._timeout,
            pg_options=limited,
            group_desc="schedc_transfers",
        )
    return copies[most_sms]
